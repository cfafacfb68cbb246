"""Shops on loopback that page their products as well-known platforms do."""

import json
from urllib.parse import parse_qsl, urlsplit


def products(count, start=0):
    return [
        {"id": number, "name": f"Größe {number}", "price": "19.90", "images": [{"id": number, "src": "a.jpg"}]}
        for number in range(start, start + count)
    ]


class Shop:
    """Serves `items` at /feed, `size` on a page. `faults` maps a page's number to steps that answer first."""

    def __init__(self, server, style, items, size=100):
        self.server, self.items, self.size, self.faults, self.asked = server, items, size, {}, []
        self._answer, self.url = getattr(self, style), server.script("/feed", self)

    def __call__(self, exchange):
        query = dict(parse_qsl(urlsplit(exchange.target).query))
        number = int(query.get("page") or query.get("$skiptoken") or query.get("page_info", "1;").partition(";")[0])
        self.asked.append(number)
        if steps := self.faults.get(number):
            return steps.pop(0)(exchange)
        items, is_last = (
            self.items[(number - 1) * self.size : number * self.size],
            number * self.size >= len(self.items),
        )
        body, headers = self._answer(number, items, is_last)
        return exchange.answer(body if isinstance(body, bytes) else json.dumps(body).encode(), 200, headers)

    def woocommerce(self, number, items, is_last):
        links = [f'<{self.server.url}/wp-json/>; rel="https://api.w.org/"']
        links += [f'<{self.url}?page={number - 1}>; rel="prev"'] * (number > 1)
        links += [f'<{self.url}?page={number + 1}>; rel="next"'] * (not is_last)
        return items, {"Link": ", ".join(links), "X-WP-Total": len(self.items)}

    def shopify(self, number, items, is_last):
        links = [f'<{self.url}?page_info={number - 1};x&fields=id,name>; rel="previous"'] * (number > 1)
        links += [f'<{self.url}?page_info={number + 1};x%2f&fields=id,name>; rel="next"'] * (not is_last)
        return {"products": items}, {"link": ", ".join(links)} if links else {}

    def django(self, number, items, is_last):
        following = None if is_last else f"{self.url}?page={number + 1}"
        return {"count": len(self.items), "next": following, "previous": None, "results": items}, {}

    def odata(self, number, items, is_last):
        count = {"@odata.count": len(self.items)} if number == 1 else {}
        following = {} if is_last else {"@odata.nextLink": f"feed?$skiptoken={number + 1}"}
        return {"@odata.context": "$metadata#Products", **count, "value": items, **following}, {}

    def odata_2(self, number, items, is_last):
        following = {} if is_last else {"__next": f"{self.url}?$skiptoken={number + 1}"}
        return {"d": {"results": items, **following}}, {}

    def bigcommerce(self, number, items, is_last):
        links = {"current": f"?page={number}"} | ({} if is_last else {"next": f"?page={number + 1}"})
        return {
            "data": items,
            "meta": {"pagination": {"total": len(self.items), "count": len(items), "links": links}},
        }, {}

    def hal(self, number, items, is_last):
        links = {} if is_last else {"next": {"href": f"/feed?page={number + 1}"}}
        return json.dumps({"_links": links, "_embedded": {"products": items}}, indent=2).encode(), {}

    def magento(self, number, items, is_last):
        last_page = self.items[(len(self.items) - 1) // self.size * self.size :]
        return {
            "items": items or last_page,
            "search_criteria": {"current_page": number},
            "total_count": len(self.items),
        }, {}
