"""FastAPI with River, and one SQLite commit for each request."""

import socket
import sys
from datetime import datetime
from itertools import count

import uvicorn
from fastapi import FastAPI, Request
from peers import bayesian_regression, learn_row, new_database

app, model, steps, database = FastAPI(), bayesian_regression(), count(1), new_database(sys.argv[1])


@app.post("/api/streams/s/events")
async def push(request: Request):  # blocking the loop is faster here than a thread pool
    event = await request.json()
    moment = int(datetime.fromisoformat(event["time"]).timestamp() * 1e6)
    logged, learned = learn_row(model, next(steps), moment, event["x0"], event["y"])
    database.execute("BEGIN")
    database.execute(f"INSERT INTO log VALUES ({','.join('?' * len(logged))})", logged)
    database.execute(f"INSERT INTO trajectory VALUES ({','.join('?' * len(learned))})", learned)
    database.execute("COMMIT")
    return {"accepted": 1}


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
