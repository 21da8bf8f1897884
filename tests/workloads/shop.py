"""A small Flask service."""

from flask import Flask, Response, jsonify

app = Flask(__name__)


@app.route("/")
def orders() -> Response:
    return jsonify([{"id": i, "name": f"order {i}", "price": i / 7} for i in range(50)])
