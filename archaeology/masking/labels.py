"""The words for a password and a token in many languages, as patterns."""

# Factored by prefix, which makes the automaton of triggers cheaper to build.
_LATIN_LABELS = (
    "pa(?:ss(?:w(?:or)?d|wort|ord|phrase|code)|lavra-passe|rol(?:a|ă))|adgangskode|contrase(?:ñ|n|ny)a"
    "|h(?:as(?:ł|l)o|eslo)|jelsz(?:ó|o)|k(?:ennwort|ata[ _]sandi)|l(?:(?:ö|o)senord|ozinka)|wachtwoord"
    "|m(?:ot[ _]de[ _]passe|dp\\b|ật khẩu)|s(?:enha|alasana|ifre|laptažodis)|(?:ş|Ş)ifre"
)
_OTHER_LABELS = (
    "(?:п|П)арол(?:ь|я|ем|а)|ПАРОЛЬ|(?:κ|Κ)ωδικός(?: πρόσβασης)?|密码|密碼|口令|パスワード|暗証番号|비밀번호"
    "|비번"
    "|패스워드|รหัสผ่าน|كلمة (?:المرور|السر)|رمز عبور|סיסמה|पासवर्ड"
)
# These fragments are valid in both RE2 and `re`.
PASSWORD_LABEL = rf"(?:(?i:{_LATIN_LABELS})|{_OTHER_LABELS})"
TRANSLATED_TOKEN_LABEL = (
    "(?:密钥|秘钥|金鑰|令牌|トークン|キー|토큰|(?:т|Т)окен|(?:к|К)люч|(?i:clave|chave|jeton|schlüssel))"
)
