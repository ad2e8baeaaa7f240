store: betatrail.db
listen: 127.0.0.1:8750

streams:
  dax:
    source: yahoo
    symbols: ["^GDAXI"]
    interval: 1d
    # start: 2003-08-18    # or a span such as 5000d; by default, all that Yahoo has

models:
  dax_levels:              # today's close on yesterday's
    stream: dax
    target: adj_close
    features: {slope: lag(adj_close)}
  dax_returns:             # the same for log returns
    stream: dax
    target: logret(adj_close)
    features: {slope: lag(logret(adj_close))}
  dax_up:                  # the chance of an up day
    stream: dax
    learner: bernoulli
    target: logret(adj_close) > 0
