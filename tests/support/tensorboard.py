"""Read curves through TensorBoard's HTTP API."""

import json
import urllib.parse
import urllib.request


def curves(url):
    """The values of each curve, by run and tag."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path, **query):
        address = f"{url}data/plugin/scalars/{path}?{urllib.parse.urlencode(query)}"
        with opener.open(address, timeout=60) as answer:
            return json.load(answer)

    return {
        (run, tag): [value for _, _, value in get("scalars", run=run, tag=tag)]
        for run, tags in get("tags").items()
        for tag in tags
    }
