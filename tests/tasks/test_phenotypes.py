import csv

from pulse_interop.tasks import phenotypes
from pulse_interop.tasks.phenotypes import phenotype_names, phenotype_of
from tests.tasks.worked import labels_of, stay


def test_a_stay_has_the_phenotypes_of_its_codes_in_either_system():
    septic = stay(codes=[("icd9", "0389"), ("icd10", "A419"), ("icd10", "N179"), ("icd9", "V103")])
    broken_leg = stay(codes=[("icd10", "S8290XA")])
    assert labels_of("phenotype", septic, broken_leg, stay()) == [
        ["acute_renal_failure", "septicemia"],
        [],
        None,
    ]


def test_one_code_means_different_things_in_the_two_systems():
    assert phenotype_of("icd10", "E892") == "complications_of_care"
    assert phenotype_of("icd9", "E892") is None


def test_a_code_without_a_star_matches_only_itself():
    assert phenotype_of("icd9", "41401") == "coronary_atherosclerosis"
    assert phenotype_of("icd9", "41402") is None


def test_every_code_that_hcup_lists_gets_its_category(open_data):
    category = {row["name"]: row["category"] for row in phenotypes._rows()}
    with (open_data / "ccs" / "ccs_phenotypes.csv").open(newline="") as file:
        listed = list(csv.DictReader(file))
    found = [category.get(phenotype_of(f"icd{row['icd_version']}", row["code"])) for row in listed]
    assert found == [row["ccs_name"] for row in listed]
    assert len(set(found)) == len(phenotype_names()) == 25
