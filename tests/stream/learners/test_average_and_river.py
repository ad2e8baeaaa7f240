import numpy as np
import pandas as pd
import pytest
from river import cluster, linear_model, naive_bayes, optim, preprocessing
from scipy import special

from betatrail.jobs import replay, replay_summary
from betatrail.stream.errors import InputError
from betatrail.stream.learners import parse_model
from support.models import sample_rows

ROWS = sample_rows(300)


def test_weights_follow_the_members_own_log_scores():
    members = {"flat": {"target": "y"}, "line": {"target": "y", "features": ["x", "lag(x, 3)"]}}
    blend = replay(ROWS, learner="average", members=members, prior={"flat": 3, "line": 1}).set_index("time")
    own = [replay(ROWS, **settings).set_index("time").loc[blend.index] for settings in members.values()]
    scores = np.array([member["log_score"] for member in own])
    totals = np.where(np.isnan(scores).any(axis=0), 0, scores).cumsum(axis=1) + np.log([[3], [1]])
    weights = special.softmax(totals, axis=0)
    np.testing.assert_allclose(blend[["flat", "line"]].T, weights, rtol=1e-11)
    for name, mixed in [("forecast", lambda v: v), ("log_score", np.exp)]:
        expected = (weights[:, :-1] * mixed(np.array([member[name] for member in own]))[:, 1:]).sum(axis=0)
        np.testing.assert_allclose(mixed(blend[name][1:]), expected, rtol=1e-10)
    np.testing.assert_allclose(
        blend["intercept"], (weights * [m["intercept"] for m in own]).sum(axis=0), rtol=1e-11
    )


@pytest.mark.parametrize(("drift", "winner"), [(0, "half_life_1000"), (0.1, "half_life_20")])
def test_the_data_choose_how_fast_to_forget(drift, winner):
    random = np.random.default_rng(0)
    x, slope = random.normal(size=3000), 1 + drift * random.normal(size=3000).cumsum()
    rows = pd.DataFrame({"x": x, "y": slope * x + random.normal(size=3000)})
    last = replay(rows, target="y", features={"slope": "x"}, half_life=[20, 1000]).iloc[-1]
    assert last[winner] > 0.99
    assert last["slope"] == pytest.approx(slope[-1], abs=0.6)


def test_members_must_share_a_target():
    with pytest.raises(InputError, match="share one target"):
        parse_model({"learner": "average", "members": {"a": {"target": "x"}, "b": {"target": "y"}}})


def test_a_pipeline_gives_what_river_gives_by_hand():
    steps = [
        "preprocessing.StandardScaler",
        {"linear_model.LogisticRegression": {"optimizer": {"optim.SGD": {"lr": 0.1}}}},
    ]
    trajectory = replay(ROWS, learner="river", target="hit", features=["x", "y"], pipeline=steps)
    pipeline, forecasts = (
        preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.1)),
        [],
    )
    for row in ROWS.to_dict("records"):
        forecasts.append(pipeline.predict_proba_one(features := {"x": row["x"], "y": row["y"]})[True])
        pipeline.learn_one(features, bool(row["hit"]))
    assert trajectory["forecast"].tolist() == forecasts
    assert trajectory[["x", "y"]].iloc[-1].to_dict() == pipeline[-1].weights


def test_naive_bayes_forecasts_labels():
    trajectory = replay(
        ROWS, learner="river", target="text(colour)", features=["x"], pipeline=["naive_bayes.GaussianNB"]
    )
    model = naive_bayes.GaussianNB()
    for row in ROWS[:-1].to_dict("records"):
        model.learn_one({"x": row["x"]}, row["colour"])
    assert trajectory["actual"].tolist() == ROWS["colour"].tolist()
    assert trajectory["forecast"].iloc[-1] == model.predict_one({"x": ROWS["x"].iloc[-1]})


def test_k_means_needs_no_target_and_gets_a_seed():
    trajectory = replay(
        ROWS, learner="river", features=["x", "y"], pipeline=[{"cluster.KMeans": {"n_clusters": 3}}]
    )
    model, clusters = cluster.KMeans(n_clusters=3, seed=0), []
    for row in ROWS[["x", "y"]].to_dict("records"):
        clusters.append(model.predict_one(row))
        model.learn_one(row)
    assert trajectory["forecast"].tolist() == clusters


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("linear_model.LogisticRegresion", "Did you mean 'LogisticRegression'"),
        ("os.system", "River has no 'os.system'"),
        ("stream.iter_csv", "has no estimator"),
        ("base.base.Base.__class__", "River has no"),
        ({"linear_model.LogisticRegression": {"l3": 1}}, "unexpected keyword"),
        ("preprocessing.StandardScaler", "must end in a model"),
    ],
)
def test_only_river_s_own_estimators_can_be_named(step, message):
    with pytest.raises(InputError, match=message):
        parse_model({"learner": "river", "target": "y", "features": ["x"], "pipeline": [step]})


def test_members_may_find_a_category_at_different_rows():
    plain = {"learner": "categorical", "target": "c"}
    rows = pd.DataFrame({"c": ["u", "v", "u"], "w": [1, None, 1]})
    members = {"weighted": plain | {"weight": "w"}, "plain": plain}
    assert replay_summary(rows, learner="average", members=members)["n"] == 2
