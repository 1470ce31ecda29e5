"""Token formats that identify their issuer. The list of providers follows gitleaks, with additions."""

from collections.abc import Iterator
from typing import NamedTuple

from archaeology.masking.syntax import Candidate, Kind, match_at, match_before

# The lookaheads reject identifiers that share a prefix, such as `npm_config_registry`.
_MIXED = r"(?=[\w+/-]{0,60}?(?:[A-Za-z]\d+[A-Za-z]|[a-z][A-Z]{2}|[A-Z][a-z][A-Z]))"
_ALPHANUMERIC = r"[A-Za-z0-9]{20,}"
_LONG_ALPHANUMERIC = _MIXED + r"[A-Za-z0-9]{30,}"
_URL_SAFE = _MIXED + r"[\w-]{16,}(?:\.(?=[\w-]{0,9}\d|[\w-]{12})[\w-]{6,})*=*"
_BASE64_SLASH = r"/(?![a-z]{3,}\b(?![+/]))"  # Not the start of a URL's last segment.
_BASE64 = _MIXED + rf"(?:[\w+-]|{_BASE64_SLASH}){{32,}}+=*"
_HEX = r"[0-9a-fA-F]{32,}"


class TokenFormat(NamedTuple):
    providers: str
    prefix: str  # Valid in RE2 and in `re`.
    body: str


TOKEN_FORMATS = (
    TokenFormat(
        "OpenAI, Anthropic, OpenRouter, DeepSeek",
        "sk-",
        r"(?=[\w-]{0,40}[A-Za-z0-9]{16}|(?:ant|proj|or|svcacct|admin|lf)-)[\w-]{20,}",
    ),
    TokenFormat(
        "Stripe, Clerk",
        "[sr]k_(?:live|test|prod)_|whsec_",
        rf"[A-Za-z0-9]{{16,}}(?:(?:\+|{_BASE64_SLASH})\w*)*=*",
    ),
    TokenFormat("GitHub, Hugging Face, npm", "gh[pousr]_|hf_|api_org_|npm_", _ALPHANUMERIC),
    TokenFormat("Groq, Replicate, xAI, Perplexity, Cerebras", "gsk_|r8_|xai-|pplx-|csk-", _ALPHANUMERIC),
    TokenFormat("Supabase, DigitalOcean, Shopify", "sbp_|do[por]_v1_|shp(?:at|ss|ca|pa)_", _ALPHANUMERIC),
    TokenFormat("Alibaba, Adobe, Clojars, Linear", "LTAI|p8e-|CLOJARS_|lin_(?:api|oauth)_", _ALPHANUMERIC),
    TokenFormat("Notion, Netlify, ElevenLabs, Fireworks", "ntn_|nf[pcou]_|sk_|fw_", _LONG_ALPHANUMERIC),
    TokenFormat(
        "Artifactory, EasyPost, Meta",
        "AKCp|cmVmd|EZ[AT]K|EAA[B-Z]",
        _LONG_ALPHANUMERIC + rf"(?![\w+=]|{_BASE64_SLASH})",
    ),
    TokenFormat("Infracost, Prefect, ReadMe, Vercel", "ico-|pnu_|rdme_|vc[pkia]_", _LONG_ALPHANUMERIC),
    TokenFormat("Notion", "secret_", _MIXED + r"[A-Za-z0-9]{43}\b"),
    TokenFormat("ClickHouse", "4b1d", r"(?=\w{0,30}[G-Zg-z])[A-Za-z0-9]{38}\b"),
    TokenFormat("Databricks, Pulumi, RubyGems", "dapi|pul-|rubygems_", _HEX + r"(?:-\d\b)?"),
    TokenFormat("Shippo, SonarQube, Buildkite", "shippo_(?:live|test)_|sq[upa]_|bk[a-z]{2}_", _HEX),
    TokenFormat("Mailgun, Twilio", "(?:key-|SK)[0-9a-f]{2}", r"(?<![_-]key-..)[0-9a-f]{30}\b"),
    TokenFormat(
        "GitHub, GitLab",
        "github_pat_|GR1348941|gl(?:pat|rt|dt|ptt|cbt|ft|ffct|imt|agent|oas|soat)-",
        _URL_SAFE,
    ),
    TokenFormat("Google", r"AIza|GOCSPX-|ya29\.(?:c\.)?|1//0", _URL_SAFE),
    TokenFormat("Docker, PyPI, JSR, Deno, CircleCI", "dckr_[po]at_|pypi-Ag|jsrp_|dd[po]_|CCIPAT_", _URL_SAFE),
    TokenFormat("LangSmith, Tavily, NVIDIA, Pinecone, Jina", "lsv2_|tvly-|nvapi-|pcsk_|jina_", _URL_SAFE),
    TokenFormat("Supabase, PlanetScale, Neon", "sb_secret_|pscale_(?:tkn|pw|oauth)_|napi_", _URL_SAFE),
    TokenFormat(
        "Vault, Doppler, age", r"hv[sbr]\.|dp\.(?:pt|ct|sa|st(?:\.[a-z]+)?)\.|AGE-SECRET-KEY-", _URL_SAFE
    ),
    TokenFormat(
        "Grafana, Dynatrace, New Relic, PostHog", r"glsa_|dt0[cs]\d\d\.|NR(?:AK|II|JS)-|phx_", _URL_SAFE
    ),
    TokenFormat("Atlassian, Postman, Figma, Sourcegraph", "AT[AC]TT3|ATBB|PMAK-|fig[du]_|sgp_", _URL_SAFE),
    TokenFormat("Heroku, Fly.io, Scalingo, Render, OpenShift", "HRKU-|fo1_|tk-us-|rnd_|sha256~", _URL_SAFE),
    TokenFormat("Tailscale, Defined Networking, Cloudflare", r"tskey-|dnkey-|cf(?:k|ut|at)_", _URL_SAFE),
    TokenFormat(
        "Square, Flutterwave, Duffel", "sq0(?:atp|csp)-|FLWSECK(?:_TEST)?-|duffel_(?:live|test)_", _URL_SAFE
    ),
    TokenFormat(
        "Brevo, HubSpot, Frame.io, Typeform", r"x(?:key|smtp)sib-|pat-(?:na|eu)\d-|fio-u-|tfp_", _URL_SAFE
    ),
    TokenFormat(
        "Plaid, SettleMint, 42", "access-(?:sandbox|development|production)-|sm_[aps]at_|s-s4t2", _URL_SAFE
    ),
    TokenFormat("Yandex, Contentful, Braintree", r"AQVN|CFPAT-|access_token\$production\$", _URL_SAFE),
    TokenFormat("Neon, Aiven", "npg_|AVNS_", _MIXED + r"[\w-]{12,}"),
    TokenFormat("1Password, Bedrock, Grafana", "ops_eyJ|ABSK|bedrock-api-key-|glc_|eyJrIjoi", _BASE64),
    TokenFormat("Sentry, Fly.io, base64-encoded JWT", "sntry[su]_|fm[12][ar]?_|ZXlKaGJHY2", _BASE64),
    TokenFormat("Docker configuration in base64", "eyJhdXRocyI6|ewoJImF1dGhzIj|ewogICJhdXRocyI6", _BASE64),
    TokenFormat("PostgreSQL password hash", "md5", _HEX + r"(?=\\?[\"'])"),
    TokenFormat("Slack", r"(?:xoxe\.)?xox[a-eoprs]-|xapp-", r"(?=[\w-]{0,30}\d)[\w%-]{10,}"),
    TokenFormat("AWS", "A(?:KIA|SIA|BIA|CCA)", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    TokenFormat("SendGrid", r"SG\.", r"[\w-]{16,64}\.[\w-]{16,}"),
    TokenFormat("1Password", "A3-", r"[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}"),
    TokenFormat("Octopus Deploy", "API-", r"[A-Z0-9]{26,}\b"),
    TokenFormat("Cloudflare", r"v1\.0-", r"[0-9a-f]{24}-[0-9a-f]{100,}"),
    TokenFormat("Resend", "re_", _MIXED + r"[A-Za-z0-9]{8}_[A-Za-z0-9]{24}\b"),
    TokenFormat("Harness", r"[ps]at\.", r"[\w-]{22}\.\w{24}\.\w{20}"),
    TokenFormat("Dropbox", r"sl\.(?:u\.)?", r"[\w-]{120,}"),
    TokenFormat("Discord", "[MNO][TDjz][AEIMQUYcgk][w-z0-5]", r"[A-Za-z0-9]{19,24}\.[\w-]{6}\.[\w-]{27,}"),
    TokenFormat("JSON Web Token, Mapbox", r"(?:sk\.)?eyJ", r"[\w-]{8,2000}+\.[\w-]{2,}+(?:\.[\w-]+)*"),
)
PREFIX_TRIGGER = "|".join(token_format.prefix for token_format in TOKEN_FORMATS)

# Formats that are marked in the middle or at the end: the marker, what precedes it and what follows it.
_INFIX_FORMATS = {
    "Telegram": (":AA", r"\d{8,12}", r"[\w-]{30,}"),
    "Terraform Cloud": (r"\.atlasv1\.", r"[A-Za-z0-9]{14}", r"[\w=-]{40,}"),
    "Microsoft Entra": (r"\dQ~", r"[\w~.-]{3}", r"[\w~.-]{30,}"),
    "Mailchimp": (r"-us\d", r"[0-9a-f]{32}", r"\d?\b"),
    "MaxMind": ("_mmk", r"[A-Za-z0-9]{6}_[A-Za-z0-9]{29}", r"\b"),
    "Airtable": (r"\.[0-9a-f]{16}", r"pat[A-Za-z0-9]{14}", r"[0-9a-f]{48}"),
}
INFIX_TRIGGER = "|".join(marker for marker, _, _ in _INFIX_FORMATS.values())


def locate_prefixed_token(text: bytes, offset: int) -> Iterator[Candidate]:
    for token_format in TOKEN_FORMATS:
        # Matching the prefix first avoids compiling the bodies of the other formats.
        if (match := match_at(token_format.prefix, text, offset)) and (
            body := match_at(token_format.body, text, match.end())
        ):
            yield Candidate(offset, text[offset : body.end()], Kind.TOKEN)
            return


def locate_infixed_token(text: bytes, offset: int) -> Iterator[Candidate]:
    for marker, head_pattern, tail_pattern in _INFIX_FORMATS.values():
        if (tail := match_at(marker + tail_pattern, text, offset)) and (
            head := match_before(head_pattern, text, offset)
        ):
            yield Candidate(head.start(), head[0] + tail[0], Kind.TOKEN)
