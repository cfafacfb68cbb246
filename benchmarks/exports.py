"""Writes a shop's export as a table, as XML or as JSON, with what makes real ones hard to split.

Descriptions have HTML, quotes and letters outside ASCII, and every tenth has line breaks. The key is not the first
field. The XML has namespaces and CDATA, and the JSON is nested.
"""

import csv
import io
import json
import random
from xml.sax.saxutils import escape

TEMPLATES = 20_000
ID, PRICE = "%ID%", "%PRICE%"  # stand for the values that differ between the copies of a template
VOCABULARY = (
    "soft light cotton wool leather steel oak blue green black classic modern outdoor kitchen garden travel "
    "jacket kettle lamp chair boots scarf table shelf with and for washable handmade Größe café 40×60"  # noqa: RUF001
)
WORDS = VOCABULARY.split()


def template(pick):
    def words(least, most):
        return " ".join(pick.choices(WORDS, k=pick.randint(least, most)))

    description = f"<p>{words(4, 14)}, {words(2, 8)}</p>"
    if pick.random() < 0.4:
        description += f'<span class="size">{pick.randint(5, 40)}" {words(1, 3)}</span>'
    if pick.random() < 0.1:
        description += f"\n<ul>\n<li>{words(2, 4)}</li>\n</ul>"
    return {
        "title": words(2, 5) + pick.choice(["", "", ", set of 2", " & more"]),
        "brand": pick.choice(["Acme", "Nordlicht", "Müller", ""]),
        "id": ID,
        "description": description,
        "price": PRICE,
        "availability": pick.choice(["in stock", "in stock", "out of stock"]),
        "link": f"https://shop.example/p/{ID}?ref=feed&c={pick.randint(1, 99)}",
        "weight": f"{pick.uniform(0.1, 9):.2f} kg",
    }


def as_row(product):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(product.values())
    return text.getvalue()


def as_item(product):
    texts = {name: escape(value) for name, value in product.items()}
    texts["description"] = f"<![CDATA[{product['description']}]]>"
    weight = texts.pop("weight")
    names = {name: name if name in ("title", "description", "link") else f"g:{name}" for name in texts}
    children = "".join(f"  <{names[name]}>{text}</{names[name]}>\n" for name, text in texts.items())
    return f"<item>\n{children}  <g:shipping><g:weight>{weight}</g:weight></g:shipping>\n</item>\n"


def nested(product):
    top = {name: product[name] for name in ("title", "brand", "id", "description", "link")}
    offer = {"price": product["price"], "availability": product["availability"]}
    return top | {"offer": offer, "variants": [{"title": size, "weight": product["weight"]} for size in "SL"]}


_RSS = '<?xml version="1.0" encoding="UTF-8"?>\n<rss version="2.0" xmlns:g="http://base.google.com/ns/1.0"><channel>\n'

# Each format's first bytes, its way to write a product, what stands between two, and its last bytes.
FORMATS = {
    "table": (",".join(template(random.Random(0))) + "\n", as_row, "", ""),
    "XML": (_RSS + "<title>Shop</title>\n", as_item, "", "</channel></rss>\n"),
    "compact JSON": (
        '{"shop":"Acme","products":[',
        lambda product: json.dumps(nested(product), separators=(",", ":"), ensure_ascii=False),
        ",",
        "]}",
    ),
    "indented JSON": (
        '{\n"shop": "Acme",\n"products": [\n',
        lambda product: json.dumps(nested(product), indent=2, ensure_ascii=False),
        ",\n",
        "\n]\n}\n",
    ),
}
KEYS = {"table": "id", "XML": "g:id", "compact JSON": "id", "indented JSON": "id"}


def write_export(path, format, numbers, changed=()):
    """Write the products with these numbers. Those in `changed` have another price."""
    opening, write_product, between, closing = FORMATS[format]
    pick = random.Random(0)
    templates = [write_product(template(pick)) for _ in range(TEMPLATES)]
    with open(path, "w", encoding="utf-8") as file:
        file.write(opening)
        for count, number in enumerate(numbers):
            price = f"{number * 7919 % 300 + 3}.{49 if number in changed else 99} EUR"
            product = templates[number % TEMPLATES].replace(ID, f"P{number}").replace(PRICE, price)
            file.write(between + product if count else product)
        file.write(closing)
