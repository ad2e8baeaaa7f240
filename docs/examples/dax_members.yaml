# The beta of each DAX member against the index.
# The members are those of 2025-09-22. The index is reviewed each quarter, so check the list.
store: members.db

streams:
  members:
    source: yahoo
    start: 10y
    join: {dax: "^GDAXI"}
    symbols: [
      ADS.DE, AIR.DE, ALV.DE, BAS.DE, BAYN.DE, BEI.DE, BMW.DE, BNR.DE, CBK.DE, CON.DE,
      DB1.DE, DBK.DE, DHL.DE, DTE.DE, DTG.DE, ENR.DE, EOAN.DE, FME.DE, FRE.DE, G1A.DE,
      G24.DE, HEI.DE, HEN3.DE, HNR1.DE, IFX.DE, MBG.DE, MRK.DE, MTX.DE, MUV2.DE, PAH3.DE,
      QIA.DE, RHM.DE, RWE.DE, SAP.DE, SHL.DE, SIE.DE, SY1.DE, VNA.DE, VOW3.DE, ZAL.DE,
    ]

models:
  betas:
    stream: members
    target: logret(adj_close)
    features: {beta: logret(dax_adj_close)}
    half_life: [30, 120, 1000]   # each member's own forecasts weigh the three
