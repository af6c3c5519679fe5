// Medplum's FHIR engine behind HTTP on loopback, holding the Bundle that is named. Prints its port.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import {
  getStatus,
  indexSearchParameterBundle,
  indexStructureDefinitionBundle,
  validateResource,
} from '@medplum/core';
import { readJson } from '@medplum/definitions';
import { FhirRouter, MemoryRepository, makeSimpleRequest } from '@medplum/fhir-router';

indexStructureDefinitionBundle(readJson('fhir/r4/profiles-types.json'));
indexStructureDefinitionBundle(readJson('fhir/r4/profiles-resources.json'));
indexSearchParameterBundle(readJson('fhir/r4/search-parameters.json'));

const repository = new MemoryRepository();
for (const { resource } of JSON.parse(readFileSync(process.argv[2])).entry) {
  await repository.createResource(resource);
}

const router = new FhirRouter();
const server = createServer(async (request, response) => {
  const body = request.method === 'POST' ? JSON.parse(await text(request)) : undefined;
  // The repository in memory does not validate, as Medplum's own does. A fault ends the process.
  body?.entry.forEach(({ resource }) => validateResource(resource));
  const asked = makeSimpleRequest(request.method, request.url, body);
  const [outcome, resource] = await router.handleRequest(asked, repository);
  response.writeHead(getStatus(outcome), { 'Content-Type': 'application/fhir+json' });
  response.end(JSON.stringify(resource ?? outcome));
});
server.listen(0, '127.0.0.1', () => console.log(server.address().port));
