"""Summaries, comparisons and the status, in words and tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from betatrail.jobs.cli.text import chance, number, printable, table

Told = Mapping[str, Any]


def summary(told: Told) -> str:
    if "keys" in told:
        styles = {"skill": "+.2%", "accuracy": ".1%", "log_score": ".4f"}
        return table(told["keys"], {name: (name, styles.get(name, "")) for name in told["keys"][0]})
    about = ", ".join(filter(None, [told.get("model"), told["key"]]))
    reach = f", to {told['time']}" if told["time"] else ""
    heading = printable(
        f"{about}{': ' * bool(about)}{told['learner']} on {told['target']}, n = {told['n']}{reach}"
    )
    parts = [heading, _terms(told), *("\n".join(lines) for lines in (_fit(told), _tests(told)))]
    return "\n\n".join(filter(None, [*parts, _forecasts(told), "\n".join(_stability(told)), *told["notes"]]))


def _terms(told: Told) -> str:
    low, high = (f"{50 + side * 50 * told['level']:g}%" for side in (-1, 1))
    if told["bayesian"]:
        columns: dict[str, Any] = {
            "estimate": "mean",
            "se": "s.d.",
            "lo": low,
            "hi": high,
            "map": "MAP",
            "mle": "MLE",
        }
    else:
        columns = {
            "estimate": "estimate",
            "se": "s.e.",
            "t": ("t", ".3f"),
            "p": ("p", chance),
            "lo": low,
            "hi": high,
        }
        columns |= {"se_hc1": "HC1 s.e.", "se_newey_west": "Newey-West s.e."}
    return table(told["terms"], {"term": "term", **columns})


def _fit(told: Told) -> Iterator[str]:
    fit = dict(told["fit"])
    if unknown := [term["term"] for term in told["terms"] if not number(term["estimate"])]:
        yield f"Not yet identified by the data: {printable(', '.join(unknown))}"
    if "residual_se" in fit and (dof := fit["dof"]) > 0:
        yield f"Residual standard error: {fit['residual_se']:.7g} on {dof:.10g} degrees of freedom"
        if "r_squared" in fit:
            name = "R²" if fit["centred"] else "R² (uncentred)"
            yield f"{name}: {fit['r_squared']:.7f}, adjusted: {fit['adjusted_r_squared']:.7f}"
            yield (
                f"F: {fit['f']:.7g} on {fit['f_dof']} and {dof:.10g} degrees of freedom, "
                f"p {chance(fit['f_p'])}"
            )
        if "newey_west_lags" in fit:
            yield f"Newey-West lags: {fit['newey_west_lags']}"
    elif fit and "residual_se" not in fit:
        yield ", ".join(f"{name}: {number(value, '.7g')}" for name, value in fit.items())
    if told["log_evidence"] is not None:
        yield f"Log evidence: {told['log_evidence']:.10g}"


def _tests(told: Told) -> Iterator[str]:
    for test in told["tests"]:
        line = f"Test of {printable(test['restriction'])}: {test['method']}"
        if "p" in test:
            line += f" {test['statistic']:.3f}, p {chance(test['p'])}"
        if "p_hc1" in test:
            line += f" (HC1 {chance(test['p_hc1'])}, Newey-West {chance(test['p_newey_west'])})"
        if test["method"] == "Dickey-Fuller":
            line += (
                "\n  On a level's own lag, Student's t does not hold. A small p speaks against a random walk."
            )
        yield line


def _forecasts(told: Told) -> str:
    if not told["forecasts"][0]["forecasts"]:
        return ""
    columns = {
        **{"span": "span", "forecasts": "n", "rmse": ("RMSE", ".6g"), "naive_rmse": ("naive", ".6g")},
        **{"skill": ("skill", "+.2%"), "accuracy": ("right", ".1%"), "naive_accuracy": ("naive", ".1%")},
        "log_score": ("log score", ".4f"),
        **{f"cover_{level}": (f"in {level}%", ".1%") for level in (50, 95, 99)},
    }
    return (
        "Out-of-sample forecasts, against the naive forecast "
        f"({told['naive']}):\n{table(told['forecasts'], columns)}"
    )


def _stability(told: Told) -> Iterator[str]:
    if cusum := told["cusum"]:
        yield (
            f"CUSUM test of stability over {cusum['rows']} errors: {cusum['statistic']:.3f}, "
            f"p {chance(cusum['p'])}"
        )
    if changes := told.get("changes"):
        places = [found["time"] or f"step {found['step']}" for found in changes["found"]]
        earlier = f"{len(places) - 5} earlier, then " * (len(places) > 5)
        where = f" in the last {changes['rows']} rows" * (changes["rows"] < told["n"])
        yield f"Change points{where}: {earlier}{', '.join(places[-5:]) or 'none'}"


def comparison(told: Told) -> str:
    by = told["by"].replace("_", " ") if told["compared"] == "models" else told["by"]
    columns = {
        "name": told["compared"][:-1],
        "n": "n",
        "estimate": by,
        "se": "s.d.",
        "score": (f"mean {by}", ".6g"),
    }
    ranking = table(
        told["ranking"], columns | {"rmse": ("RMSE", ".6g"), "p_best": ("P(best)", ".3f"), "draw": "draw"}
    )
    leader = printable(told["leader"])
    verdict = f"{leader} is best" if told["decided"] else f"undecided; {leader} leads"
    evidence = f"e-value {told['e_value']:.3g}, and {told['e_needed']:g} decides"
    lead = ""
    if "lead" in told:
        low, high = map(number, (told["lead_lo"], told["lead_hi"]))
        lead = f"Lead over the next: {number(told['lead'])} (95%: {low} to {high})\n"
    validity = "Valid" if told["exact"] else "Approximately valid"
    return (
        f"{ranking}\n\n{lead}Thompson draw: {printable(told['thompson'])}\nVerdict: "
        f"{verdict} ({evidence}).\n"
        f"{validity} at 5% however often you look, which P(best) is not."
    )


def status(told: Told) -> str:
    streams = {
        "name": "stream",
        "rows": "rows",
        "keys": "keys",
        "newest": "newest",
        "lag_seconds": ("lag", _span),
    }
    streams |= {
        "last_success": "last success",
        "failures": "failures",
        "gaps": "gaps",
        "set_aside": "set aside",
    }
    models = {
        name: name.replace("_", " ")
        for name in ("name", "stream", "learner", "state", "keys", "steps", "set_aside")
    }
    tables = (table(told["streams"], streams), table(told["models"], models | {"name": "model"}, left=4))
    return "\n\n".join(filter(None, [*tables, "\n".join(map(printable, _troubles(told)))]))


def _troubles(told: Told) -> Iterator[str]:
    for stream in told["streams"]:
        name = stream["name"]
        if (stream["lag_seconds"] or 0) < -86_400:
            yield f"{name}: its newest row lies in the future, at {stream['newest']}; see `retract`"
        for failure in stream["latest_failures"][:3]:
            yield (
                f"{name}: {'error' if stream['failing'] else 'earlier error'} at {failure['at']}: "
                f"{failure['message']}"
            )
        for gap in stream["latest_gaps"][:5]:
            span = " to ".join(dict.fromkeys(filter(None, [gap["from"], gap["to"]])))
            yield f"{name}: gap: {' '.join(filter(None, [gap['key'], span]))} ({gap['reason']})"
        for row in stream["latest_set_aside"][:5]:
            yield f"{name}: set aside: {row['place']}: {row['reason']}"
    for model in told["models"]:
        if model["error"]:
            yield f"{model['name']}: {model['error']}"
        for reason, count in model["reasons"].items():
            yield f"{model['name']}: {count} set aside: {reason}"
    for alert in told["undelivered_alerts"]:
        yield (f"{alert['alert']}: not yet delivered after {alert['attempts']} tries: {alert['title']}")


def _span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    size, unit = next(
        (pair for pair in [(86_400, "d"), (3_600, "h"), (60, "m")] if seconds >= 2 * pair[0]), (1, "s")
    )
    return f"{seconds / size:.0f}{unit}"
