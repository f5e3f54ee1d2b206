from django.conf import settings

from draftline.ops.doctor.findings import Broken, Noted
from draftline.site import profile

_SCRIPTS = {
    **{"Cyrillic": "Ж", "Arabic": "ع", "Hebrew": "ש", "Devanagari": "क", "Bengali": "ক", "Tamil": "க", "Thai": "ก"},
    **{"Chinese": "汉", "Japanese": "あ", "Korean": "한"},
}


def can_be_issued() -> str:
    """A statement never changes once it is issued, so in production what it would lack is a fault."""
    from draftline.statements import typesetting  # Typst is large, and few processes ever need it

    site, faults = profile.read(), {}
    if not site.names_a_seller:
        faults["The seller has no legal name or no address."] = "Give them in the admin console, under Site."
    if missing := typesetting.without_a_font(list(_SCRIPTS.values())):
        scripts = ", ".join(name for name, sample in _SCRIPTS.items() if sample in missing)
        faults[f"No font here prints {scripts}."] = "Install fonts-noto-core and fonts-noto-cjk, and restart."
    if faults:
        cause, remedy = " ".join(faults), " ".join(faults.values())
        raise Broken(cause, remedy) if settings.PRODUCTION else Noted(f"{cause} {remedy}")
    return f"They are from {site.legal_name}, and there are fonts for the main scripts."
