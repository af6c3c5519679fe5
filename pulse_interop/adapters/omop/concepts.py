"""The standard concepts that decide how a row is read. Older CDMs' deprecated ones are included."""

from typing import Final

SEXES: Final = {8507: "male", 8532: "female"}

# Intensive Care and Intensive care unit. With a vocabulary, their descendants count too.
ICU_ANCESTORS: Final = (32037, 4148981)
# Inpatient Critical Care Facility, then the medical, cardiac, surgical and trauma ICUs.
ICU: Final = (*ICU_ANCESTORS, 581379, 40481392, 4149943, 4305366, 763903)
# Inpatient Visit, Emergency Room and Inpatient Visit, Inpatient Hospital.
INPATIENT: Final = (9201, 262, 8717)
# The visit type of a patient who had not left when the data was extracted.
STILL_A_PATIENT: Final = 32220

# Lab, Reference lab, Urgent lab, Lab result.
LAB_TYPES: Final = frozenset({32856, 32878, 32884, 44818702})
# EHR administration record, Inpatient administration, and two for Physician administered drug.
ADMINISTRATION_TYPES: Final = (32818, 38000180, 38000179, 43542358)
# EHR order, EHR prescription, Prescription written.
ORDER_TYPES: Final = frozenset({32833, 32838, 38000177})
# Written after discharge, whatever date they bear.
HINDSIGHT_TYPES: Final = frozenset(
    {
        *(32821, 32019, 32823, 32824, 32815),  # bills, discharge papers, death certificates
        *(32810, 32812, 32844, 32845, 32846, 32853, 32854, 32855),  # claims
        *(32859, 32860, 32861, 32869, 32871, 32872, 32873),
        *range(38000183, 38000245),  # a diagnosis by its position on a claim
        *range(38000248, 38000275),  # a procedure, likewise
        *(44786630, 44786631, 42865906),  # a primary or secondary procedure, or one as a diagnosis
    }
)
# Cost containment. OHDSI's conversion of MIMIC-IV files the bill's DRG here, dated at admission.
DIAGNOSIS_RELATED_GROUP: Final = 4296248

# The signs of a result that lies beyond what can be measured.
OPERATORS: Final = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}
# The ids that a site may give to its own concepts.
LOCAL: Final = range(2_000_000_000, 2**63 - 1)
