"""Seeded files shaped like everyday work: readings, orders, and a web server's log."""

import csv
import json
import random
from string import ascii_lowercase

from benchmarks import data

AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"


def word(rng, letters=ascii_lowercase):
    return "".join(rng.choices(letters, k=rng.randint(3, 12)))


def stations(file, rng, scale):
    """10,000,000 readings from 413 stations, the shape of the One Billion Row Challenge."""
    climates = [
        (word(rng, f"{ascii_lowercase}é").title(), rng.uniform(-10, 30)) for _ in range(413)
    ]
    file.write("station;degrees\n")
    for _ in range(int(10_000_000 * scale)):
        name, usual = rng.choice(climates)
        file.write(f"{name};{rng.gauss(usual, 10):.1f}\n")


def orders(file, rng, scale):
    """2,000,000 rows of 8 columns, with quoted commas and now and then a quoted line end."""
    products = [word(rng) + ("" if n % 10 else f", {word(rng)}") for n in range(5000)]
    table = csv.writer(file)
    table.writerow(["id", "day", "customer", "country", "product", "quantity", "price", "note"])
    for number in range(int(2_000_000 * scale)):
        day = f"2025-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        buyer = f"c{rng.randrange(50_000)}", rng.choice(["DE", "FR", "JP", "SE", "US"])
        bought = rng.choice(products), rng.randint(1, 9), f"{rng.randrange(99_999) / 100:.2f}"
        note = "" if number % 1000 else 'ring "twice"\nthen wait'
        table.writerow([number, day, *buyer, *bought, note])


def requests(file, rng, scale):
    """1,000,000 nested events of about 250 bytes."""
    pages = [f"/api/{word(rng)}/{word(rng)}" for _ in range(300)]
    for number in range(int(1_000_000 * scale)):
        event = {"ts": 1_750_000_000 + number // 12, "path": rng.choice(pages)}
        event["status"] = rng.choices([200, 404, 500], cum_weights=[95, 99, 100])[0]
        event["ms"] = round(rng.lognormvariate(3, 1), 2)
        event["user"] = {"id": rng.randrange(100_000), "plan": rng.choice(["free", "pro"])}
        print(json.dumps(event | {"trace": rng.randbytes(16).hex(), "agent": AGENT}), file=file)


MAKERS = {"stations.csv": stations, "orders.csv": orders, "requests.jsonl": requests}
QUESTIONS = {  # the mean of which field, by which
    "stations.csv": ("station", "degrees"),
    "orders.csv": ("product", "price"),
    "requests.jsonl": ("path", "ms"),
}


def path_of(name, scale):
    """The file, made on first use. `orders.parquet` is `orders.csv` as DuckDB writes it."""

    def fill(folder):
        if name == "orders.parquet":
            import duckdb

            duckdb.read_csv(path_of("orders.csv", scale)).write_parquet(str(folder / name))
            return
        with open(folder / name, "w", encoding="utf-8", newline="") as file:
            MAKERS[name](file, random.Random(name), scale)

    return str(data.made(f"{name}-x{scale:g}", fill) / name)
