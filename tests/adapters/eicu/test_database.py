import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import eicu


def test_a_postgresql_schema_gives_the_same_dataset_as_the_files(postgres, tmp_path):
    folder = eicu.write(synthetic_hospital(patients=20), tmp_path / "eicu")
    postgres.load(folder, "eicu_crd")
    files, database = (
        pi.convert("eicu", folder),
        pi.convert("eicu", postgres.url, schema="eicu_crd"),
    )
    assert database.stay_table == files.stay_table
    assert database.diagnosis_table == files.diagnosis_table
    assert database.events().equals(files.events())
