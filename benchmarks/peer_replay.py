"""Parquet to Parquet with polars-online, streaming, as its documentation shows."""

import math
import sys

import polars as pl
import polars_online as po

source, target = sys.argv[1:]
spec = po.spec.rls(
    "m", targets=["y"], features=["x0"], half_life=math.inf, delta=1e-12, coef_every=0, emit_se_coef=True
)
out = po.unnest(pl.scan_parquet(source).online.fit_predict([spec]), [spec])
out.select("time", "y", "pred_y", "^.*coef_y.*$").sink_parquet(
    target, compression="uncompressed", statistics=False
)
