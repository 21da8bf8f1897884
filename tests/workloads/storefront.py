"""A service in miniature, for the screenshots: it parses and renders orders, and keeps sessions."""

import csv
import io
import json
import string
import time

SESSIONS = {}
RECEIPT = string.Template("Order $id: $count items, $total in all\n")


def parse_order(body):
    return json.loads(body)


def render_receipt(order):
    return "".join(RECEIPT.substitute(line) for line in order["lines"])


def export_lines(order):
    file = io.StringIO()
    csv.DictWriter(file, ["id", "count", "total"]).writerows(order["lines"])
    return file.getvalue()


def remember(number, order):
    SESSIONS[number] = json.dumps(order, indent=1)


def handle(number, body):
    order = parse_order(body)
    remember(number, order)
    return render_receipt(order) if number % 8 else export_lines(order)


def serve():
    body = json.dumps({"lines": [{"id": i, "count": i % 7, "total": i / 3} for i in range(120)]})
    for number in range(10**9):
        handle(number, body)
        time.sleep(0.002)


serve()
