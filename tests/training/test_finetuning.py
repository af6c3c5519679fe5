import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from pulse_interop import InputError
from pulse_interop.model.heads import TaskHeads
from pulse_interop.model.inference import predict
from pulse_interop.schemas.labels import Target
from pulse_interop.training.calibration import calibrate
from pulse_interop.training.pretraining import pretrain
from tests.training.ward import SERIES, deaths, part, small, tune, ward

WARD = ward(240)
DIED = deaths(WARD)["mortality_hospital"].to_numpy()
GRADE = Target("grade", "multiclass", ("0", "1", "2"))
ORGANS = Target("organs", "multilabel", ("heart", "lung"))


@pytest.fixture(scope="module")
def model():
    return tune(part(WARD), deaths(WARD), 24, small(finetune__epochs=4))


def test_a_model_learns_what_holds_for_new_patients(model):
    new = ward(100, seed=1)
    risks = predict(model, new, 24).risks["mortality_hospital"]
    assert roc_auc_score(deaths(new)["mortality_hospital"], risks) > 0.9
    assert (model.hours.single, model.ages, model.warnings) == (24, (18, 100), [])


def test_the_best_epoch_on_validation_is_kept_and_then_calibrated(model):
    stays = part(WARD).stays("validation")
    risks = predict(model, WARD, 24, stays["stay_id"]).risks["mortality_hospital"]
    assert log_loss(stays["died_in_hospital"], risks) < min(
        row["validation_loss"] for row in model.log
    )


@pytest.mark.parametrize("preset", ["default", "tiny", "paper"])
def test_every_kind_of_task_trains_together_and_one_with_a_single_class_does_not(preset):
    labels = deaths(WARD).slice(0, 60).append_column("never", [pa.array([0] * 60, pa.int8())])
    labels = labels.append_column(GRADE.field, [pa.array([0, 1, 2, None] * 15, pa.int8())])
    labels = labels.append_column(ORGANS.field, [[["heart"], [], None, ["heart", "lung"]] * 15])
    model = tune(part(WARD), labels, 24, small(preset))
    risks = predict(model, WARD, 24).risks.to_pandas()
    assert list(risks) == [
        "stay_id",
        "mortality_hospital",
        *GRADE.risk_columns,
        *ORGANS.risk_columns,
    ]
    np.testing.assert_allclose(risks[GRADE.risk_columns].sum(axis=1), 1)
    assert "only one class of never" in model.warnings[0]
    assert "Too few outcomes" in model.warnings[1]


def test_losses_are_equations_16_to_18_over_the_labels_that_are_known():
    heads = TaskHeads([Target("death"), GRADE, ORGANS], 4, 0)
    logits = torch.tensor([[0.8, 1, 2, 5, 0.9, 0.4], [0.5] * 6])
    logits = torch.cat([logits[:, :1].logit(), logits[:, 1:4].log(), logits[:, 4:].logit()], 1)
    truth = torch.tensor([[1, 0, 1, 0, 1, 0], [torch.nan] * 6])
    losses = {name: loss.item() for name, loss in heads.losses(logits, truth).items()}
    expected = {"death": -np.log(0.8), "grade": -np.log(2 / 8), "organs": -np.log(0.9 * 0.6) / 2}
    assert losses == pytest.approx(expected)


def test_calibration_undoes_a_known_distortion_and_moves_little_on_few_stays():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, (20_000, 1))
    truth = (random.random(logits.shape) < 1 / (1 + np.exp(-logits))).astype(np.float32)
    heads, few = (TaskHeads([Target("death")], 4, 0) for _ in range(2))
    calibrate(heads, 2 * logits + 1, truth)
    assert (heads.scale.item(), heads.shift.item()) == pytest.approx((0.5, -0.5), abs=0.05)
    calibrate(few, np.full((5, 1), -2.0), np.zeros((5, 1), np.float32))
    assert (few.scale.item(), few.shift.item()) == pytest.approx((1, 0), abs=0.2)


def test_a_run_that_does_worse_than_its_start_keeps_the_start_and_says_so(model, caplog):
    is_train = part(WARD).parts["part"].to_numpy() == "train"
    misleading = deaths(WARD).set_column(1, "mortality_hospital", [DIED ^ is_train])
    settings = small(start=model, finetune__learning_rate=0.02, tokens__without=["unit"])
    version = model.version
    tuned = tune(part(WARD), misleading, 24, settings, model)
    assert "fine-tuning did worse" in tuned.warnings[0]
    assert tuned.warnings[0] in caplog.text
    assert tuned.tokenizer.settings == settings.tokens
    before, after = (predict(one, WARD, 24).logits[:, 0] for one in (model, tuned))
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(1)
    assert type(model).version.func(model) == version


@pytest.mark.parametrize("preset", ["tiny", "paper"])
def test_known_names_keep_their_weights_and_new_ones_are_added(preset):
    start = pretrain([part(ward(30))], small(preset))
    site = ward(40, 1, SERIES | {"site/pump": ("order", "mg", 9, 50, 0, 5)})
    frozen = small(start=start, finetune__learning_rate=0, tokens__without=["order_name"])
    tuned = tune(part(site), deaths(site), 24, frozen, start)
    assert tuned.tokenizer.variables == [*start.tokenizer.variables, "site/pump"]
    assert tuned.tokenizer.vocabulary.variables[:-1] == start.tokenizer.vocabulary.variables
    old, new = (one.network.embedding.variable.weight for one in (start, tuned))
    assert torch.equal(new[:-1], old)


def test_a_head_that_this_run_did_not_train_gives_no_risk(model):
    labels = deaths(WARD).slice(0, 40).rename_columns(["stay_id", "other"])
    tuned = tune(part(WARD), labels, 24, small(start=model), model)
    assert predict(tuned, WARD, 24).risks.column_names == ["stay_id", "other"]


def test_a_variable_that_the_labelled_data_lacks_is_not_read():
    start = pretrain([part(ward(30))], small())
    site = ward(40, 1, {"hr": SERIES["hr"]})
    assert tune(part(site), deaths(site), 24, small(start=start), start).tokenizer.variables == [
        "hr"
    ]


def test_a_fraction_of_the_labels_trains_on_that_share_of_patients():
    model = tune(part(WARD), deaths(WARD), 24, small(finetune__label_fraction=0.1))
    assert model.history[0].stays == np.ceil(part(WARD).stays("train").num_rows / 10)


def test_too_little_to_train_on_is_explained():
    with pytest.raises(InputError, match="too few to train"):
        tune(part(WARD), deaths(WARD).slice(0, 8), 24, small())
    with pytest.raises(InputError, match="only one class of mortality_hospital"):
        tune(part(WARD), deaths(WARD).filter(DIED == 0), 24, small())
