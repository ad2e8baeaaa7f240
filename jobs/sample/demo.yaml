store: betatrail.db
listen: 127.0.0.1:8750

streams:
  prices: {source: file, path: prices.csv, time: date, id: date}

models:
  dax_levels:              # today's close on yesterday's
    stream: prices
    target: dax
    features: {slope: lag(dax)}
  smi_beta:                # how far the Swiss index moves with the DAX, of late
    stream: prices
    target: logret(smi)
    features: {beta: logret(dax)}
    half_life: 120
  dax_up:                  # the chance of an up day
    stream: prices
    learner: bernoulli
    target: logret(dax) > 0
