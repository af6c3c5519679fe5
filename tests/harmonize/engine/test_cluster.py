"""A real scheduler, worker processes and an S3 server, all on loopback."""

import boto3
import distributed
import pytest
from moto.server import ThreadedMotoServer

import pulse_interop as pi
from tests.harmonize.invented import Generated, same_tables


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        environment.setenv("AWS_ACCESS_KEY_ID", "test")
        environment.setenv("AWS_SECRET_ACCESS_KEY", "test")
        environment.setenv("AWS_DEFAULT_REGION", "us-east-1")
        environment.setenv("AWS_EC2_METADATA_DISABLED", "true")
        boto3.client("s3").create_bucket(Bucket="hospital")
        yield "s3://hospital"
    server.stop()


@pytest.fixture(scope="module")
def scheduler(bucket):
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


def test_a_cluster_that_loses_a_worker_gives_the_local_dataset(scheduler, source, tmp_path):
    (tmp_path / "kill b").touch()
    dataset = pi.convert(Generated, source, tmp_path / "out", scheduler=scheduler, rows=200_000)
    assert (tmp_path / "reads").read_text().count("b") == 2
    assert same_tables(dataset, pi.convert(Generated, source, rows=200_000))


def test_a_cluster_writes_to_object_storage(scheduler, bucket, source):
    pi.convert(Generated, source, f"{bucket}/site", scheduler=scheduler, rows=10)
    with pytest.raises(pi.InputError, match="--overwrite"):
        pi.convert(Generated, source, f"{bucket}/site", scheduler=scheduler)
    dataset = pi.convert(Generated, source, f"{bucket}/site", scheduler=scheduler, overwrite=True)
    assert same_tables(dataset, pi.convert(Generated, source))
    stored = boto3.client("s3").list_objects_v2(Bucket="hospital")["Contents"]
    assert len(stored) == 6


def test_a_built_in_source_converts_on_a_cluster(scheduler, demo, open_data, tmp_path):
    dataset = pi.convert(
        "mimic-iv", open_data / "mimic-iv-demo", tmp_path / "out", scheduler=scheduler
    )
    assert same_tables(dataset, demo("mimic-iv"))
