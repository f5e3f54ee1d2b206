"""Reads a page as a person would."""

from html.parser import HTMLParser

from asgiref.sync import async_to_sync


class _Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.all, self._open = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        element = {"tag": tag, "text": "", **dict(attributes)}
        self.all.append(element)
        if tag not in ("input", "img", "link", "meta", "br", "hr"):
            self._open.append(element)

    def handle_endtag(self, tag):
        while any(element["tag"] == tag for element in self._open) and self._open.pop()["tag"] != tag:
            pass

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data


def elements(response):
    """Each is a dict of its attributes, with its `tag` and its `text`."""
    return _Elements(response.text).all


def element(response, element_id):
    [found] = [each for each in elements(response) if each.get("id") == element_id]
    return found


def text(response, element_id="main"):
    return " ".join(element(response, element_id)["text"].split())


def once(response):
    """The token of the page's form."""
    return element(response, "id_once")["value"]


def downloaded(response):
    async def read():
        return b"".join([piece async for piece in response.streaming_content])

    return async_to_sync(read)().decode()


def submit(browser, address, **fields):
    """Open a page, and send its form with its own token."""
    page = browser.get(address)
    tokens = [each["value"] for each in elements(page) if each.get("id") == "id_once"]
    return browser.post(address, {"once": tokens[0], **fields} if tokens else fields, follow=True)


def filled_in(response):
    """What a browser would send for each of a page's POST forms: by name, a list of values."""
    found, form, name = [], {}, None
    for each in elements(response):
        if each["tag"] == "form":
            form = {}
            found += [form] * (each.get("method") == "post")
        elif each["tag"] in ("input", "textarea", "select") and (name := each.get("name")):
            values = form.setdefault(name, [])
            if each["tag"] == "textarea":
                values.append(each["text"].removeprefix("\n").replace("\n", "\r\n"))
            elif each.get("type") in ("checkbox", "radio"):
                values += [each.get("value", "on")] * ("checked" in each)
            elif each["tag"] == "input":
                values.append(each.get("value", ""))
        elif each["tag"] == "option" and name in form and ("selected" in each or not form[name]):
            form[name] = [each["value"]]
    return found


def edit_form(response):
    """What a browser would send for the page's edit form, if nothing were typed."""
    [form] = [each for each in filled_in(response) if "shown" in each]
    return form


def edit(browser, address, **typed):
    """Open a page, type into its edit form, and send it."""
    return browser.post(address, edit_form(browser.get(address)) | typed, follow=True)
