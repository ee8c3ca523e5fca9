import subprocess
import sys
import warnings
from copy import copy

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import check_is_fitted

from avoid_ext import Detector, Tolerance
from avoid_ext.models import VAE

QUICK = {"device": "cpu", "size": 8, "evidence": ["texture"], "methods": ["joint"]}
NO_COLUMNS = "an image has no fixed number of features: any size is resized"
NO_TABLE = "it expects the messages or the input types of a table of numbers"
INAPPLICABLE = {
    "check_do_not_raise_errors_in_init_or_set_params": "a wrong option is refused at once",
    "check_outliers_train": "scores are float32, and a transposed image is an image; "
    "test_predict_agrees_with_is_ood has the rest",
    "check_n_features_in": NO_COLUMNS,
    "check_n_features_in_after_fitting": NO_COLUMNS,
    "check_fit2d_1feature": NO_COLUMNS,
    "check_classifier_data_not_an_array": NO_TABLE,
    "check_fit1d": NO_TABLE,
    "check_fit2d_predict1d": NO_TABLE,
    "check_complex_data": NO_TABLE,
    "check_dtype_object": NO_TABLE,
    "check_estimators_empty_data_messages": NO_TABLE,
    "check_estimators_nan_inf": NO_TABLE,
    "check_estimator_sparse_tag": NO_TABLE,
    "check_estimator_sparse_array": NO_TABLE,
    "check_estimator_sparse_matrix": NO_TABLE,
    "check_array_api_input": NO_TABLE,
}


class OnRows(Detector):
    """The checks make small tables. Here each row seeds an image, and a fit gets enough more."""

    def fit(self, images, y=None):
        return super().fit([*np.asarray(images), *np.arange(100)[:, None]], y)

    def _input(self, rows):
        rows = rows if isinstance(rows, list) else np.asarray(rows)
        seeds = [np.float32(row).view(np.uint32) for row in rows]
        return [np.random.default_rng(x).integers(256, size=(8, 8), dtype=np.uint8) for x in seeds]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = True, False
        return tags


with warnings.catch_warnings(action="ignore"):  # that it does not inherit from BaseEstimator
    CHECKS = [check for _, check in estimator_checks_generator(OnRows(**QUICK))]


@pytest.mark.filterwarnings("ignore:.*during set_params")
@pytest.mark.parametrize(
    "check",
    [check for check in CHECKS if check.func.__name__ not in INAPPLICABLE],
    ids=lambda check: check.func.__name__,
)
def test_scikit_learns_own_checks(check):
    check(OnRows(**QUICK))


def test_predict_agrees_with_is_ood(detector, clothes, digits):
    images = torch.cat([clothes[1][:100], digits[:20]])
    assert is_outlier_detector(detector)
    assert detector.offset_ == detector.calibration.threshold("joint", 0.05)
    tuned = copy(detector).tune(digits[20:40])
    assert tuned.offset_ == tuned.summary.tuning.threshold != detector.offset_
    for one in (detector, tuned):
        labels, decisions = one.predict(images), one.decision_function(images)
        assert (labels.dtype.kind, set(labels)) == ("i", {-1, 1})
        assert ((labels == -1) == one.is_ood(images)).all()
        assert ((labels == -1) == (decisions < 0)).all()
        assert (decisions == np.float64(one.score_samples(images)) - one.offset_).all()


def test_options_come_back_as_given_and_attributes_are_resolved():
    given = {"device": "cpu", "evidence": ["texture"], "methods": "joint", "seed": np.int64(3)}
    first = Detector(**given, vae=VAE(1, 8, 8), region=np.ones((8, 8)), tolerance=Tolerance())
    assert all(first.get_params()[name] is given[name] for name in given)
    assert (clone(first).device, first.methods) == (torch.device("cpu"), ("joint",))
    assert clone(first).vae is not first.vae
    assert "vae=<VAE>" in repr(first)
    assert Detector().get_params()["device"] is None
    assert (repr(Detector()), repr(Detector(seed=1))) == ("Detector()", "Detector(seed=1)")
    first.methods = ("elbo",)
    assert clone(first).methods == ("elbo",)
    for wrong in ({"sead": 1}, {"compressor": "zip"}):
        with pytest.raises(ValueError, match=r"sead|zip"):
            first.set_params(seed=9, **wrong)
    assert first.seed == 3


def test_a_clone_is_not_fitted_and_set_params_keeps_the_fit(model_file, clothes):
    loaded = Detector.load(model_file, device="cpu")
    for call in (check_is_fitted, lambda x: x.offset_, lambda x: x.predict(clothes[1][:1])):
        call(loaded)
        with pytest.raises(NotFittedError):
            call(clone(loaded))
    loaded.set_params(precision="int8").calibrate(clothes[1][:20], refit=False)
    assert loaded._model.precision == "float32"


def test_a_grid_search_over_a_pipeline(clothes, digits):
    rows = torch.cat([clothes[0][:200], digits[:30]]).flatten(1).numpy()
    labels, folds = np.repeat([1, -1], [200, 30]), np.repeat([-1, 0], [150, 80])
    unflatten = FunctionTransformer(lambda x: x.reshape(-1, 28, 28))
    pipeline = make_pipeline(unflatten, Detector(**QUICK))
    grid = {"detector__size": [8, 28]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=PredefinedSplit(folds), refit=False)
    search.fit(rows, labels, detector__epochs=1)
    assert search.best_params_ == {"detector__size": 28}
    assert search.best_score_ > 0.9
    assert pipeline.fit_predict(rows[:150]).tolist() == pipeline.predict(rows[:150]).tolist()
    assert "Detector" in estimator_html_repr(pipeline)


def test_what_would_be_lost_silently_is_refused(clothes):
    for second in ("more/images", clothes[1], 5):
        with pytest.raises(TypeError, match="calibration= or minutes="):
            Detector().fit(clothes[0], second)
    with pytest.raises(TypeError, match="twice"):
        Detector().fit_predict(iter(clothes[0]))


def test_scikit_learn_is_not_imported_until_it_is_needed():
    code = "import sys, avoid_ext; repr(avoid_ext.Detector()); sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
