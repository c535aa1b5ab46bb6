"""Reading the pages' HTML without a browser."""

import html
import re

from fastapi.testclient import TestClient

from gemmtune.cache.schema import metadata
from gemmtune.service.app import create_app
from gemmtune.service.settings import ServiceSettings

AS_BROWSER = {"Accept": "text/html,*/*"}


def site_over(database, root_path="", **settings):
    app = create_app(database, ServiceSettings(**settings))
    return TestClient(app, base_url="http://localhost", root_path=root_path)


def emptied(database):
    """Much quicker than creating one."""
    with database._sql.write() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    return database


def text_of(response, status=200):
    assert response.status_code == status, response.text
    assert response.headers["content-type"].startswith("text/html")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def alert_in(response, status=422):
    assert response.status_code == status, response.text
    return html.unescape(re.search('role="alert"><p>(.*?)</p>', response.text)[1])


def listed_shapes(response):
    return re.findall(r'<a href="/results/\w+">\w+ \w\w (\w+)</a>', response.text)


def link_to(response, words):
    """The last one, as the navigation comes first."""
    return html.unescape(re.findall(rf'href="([^"]*)"[^>]*>{words}<', response.text)[-1])


def options_of(response, name):
    menu = re.search(f'<select name="{name}".*?</select>', response.text, re.S)[0]
    return [html.unescape(text) for text in re.findall("<option[^>]*>([^<]*)", menu)]


def hidden_fields(response):
    fields = re.findall('type="hidden" name="([^"]*)" value="([^"]*)"', response.text)
    return {name: html.unescape(value) for name, value in fields}
