"""The phrases of a correction and of the reply to it, in RE2 syntax, for lower-case text.

The languages are English, Portuguese, Spanish, French, German, Italian, Russian, Japanese, Chinese and
Korean. A signal has one weight for all of them, so a language needs no labels of its own.
"""

from typing import NamedTuple

from archaeology.text.patterns import FAILURE_PHRASES, SUCCESS_PHRASES, join_pattern_lines

# Users often omit diacritics, so the text and the patterns are both translated by this mapping.
FOLDED_CHARACTERS = ("áàâãäçéèêëíìîïñóòôõöúùûüё’？！，。", "aaaaaceeeeiiiinooooouuuuе'?!,.")
_BOUNDARY = "[^a-z0-9ßа-я'_/-]"  # RE2's `\b` is ASCII only.
_OPENING = r"^[ \n>*¿¡-]*(?:(?:oh|ah|uh|um|hm+|ok|okay|yeah|but|well|sorry|あ|あれ|えっと|아|음)[ ,.、]+)?"


class Phrases(NamedTuple):
    words: str  # Matched as whole words.
    substrings: str  # Matched anywhere, for the languages that do not delimit words or that attach suffixes.
    is_opening: bool = False  # Matched only at the start of the text.

    def build_pattern(self) -> str:
        words, substrings = join_pattern_lines(self.words), join_pattern_lines(self.substrings)
        pattern = f"(?:{words})(?:$|{_BOUNDARY})"
        if self.is_opening:
            pattern = f"{_OPENING}(?:{pattern}|{substrings})"
        else:
            pattern = f"(?:^|{_BOUNDARY}){pattern}|{substrings}"
        return pattern.translate(str.maketrans(*FOLDED_CHARACTERS))


# Idioms and hypotheses that contain a phrase below without objecting. They are deleted before matching.
NEUTRAL_PHRASES = Phrases(
    r"""(?:don'?t|do not|never) (?:forget|worry|hesitate|mind|know|care)|no (?:problem|worries|rush)|not sure
    |not bad|(?:is|are|\w+'s) back (?:to|up|down|online)
    |(?:if|unless|whether|in case|make sure|ensure|to avoid|for any|without) [^.,!?\n]+
    |não (?:se )?(?:esqueça|preocupe|sei)|sem problemas?|no (?:te )?(?:olvides|preocupes|sé)|n'oublie pas
    |pas de (?:souci|problème)|vergiss nicht|kein problem|non dimenticare|не забудь|не знаю""",
    r"""(?:問題|間違い)(?:は|も)?(?:な[いくさ]|ありません)|忘れ(?:ないで|ずに)|かもしれ(?:ない|ません)|違い[はをが]
    |[没沒]有?[问問][题題]|不[错錯]|不要忘|是不是|要不要|能不能|有[没沒]有|문제 ?없|잊지 ?[마말]""",
)

NEGATIONS = Phrases(
    r"""not|no|\w+n't|dont|doesnt|didnt|isnt|nothing|never|não|nada|nunca|pas|rien|nicht|kein\w*|non
    |не|нет""",
    r"""ない|ません|なく|[不没沒]|않|안 |없|못 """,
)

PROMPT_PHRASES = {
    "opens_with_objection": Phrases(
        r"""no (?:no|not|don'?t|do|i|it|that|this|you|we|just|need|man|es|así|eso)|noo+|nope|nah
        |not (?:that|this|quite|really|exactly|like|what)|stop|hold on|hang on|wrong|don'?t|do not
        |wait (?:no|what|why)|não|espera|pera|peraí|pare|non|attends?|arrête|mais non|nein|nee|nicht|halt
        |stopp|moment|warte|aspetta|нет|не|стоп|стой|подожди|погоди""",
        # A bare "no" is also the Portuguese for "in the".
        r"""(?:no|wait) ?(?:[,.!\n—-]|$)|いや|いえ|いいえ|ちが|待って|まって|ちょっと待|だめ|ダメ
        |そうじゃ|そうでは|違|不[,是对對要行用]|等等|等一下|别[^的人]|停|아니|아냐|아뇨|잠깐|잠시만|안 ?돼
        |그게 아니""",
        is_opening=True,
    ),
    "says_wrong": Phrases(
        r"""wrong|incorrect(?:ly)?|inaccurate|mistaken?|misunderst\w+|nonsense|not true|makes? no sense
        |(?:not|isn'?t|aren'?t|doesn'?t (?:look|seem|sound|feel)) (?:\w+ )?(?:right|correct|accurate|good)
        |(?:that|this|it)(?:'s|s| is| was)(?: not|n'?t)|doesn'?t make (?:\w+ )?sense|i disagree
        |i don'?t (?:think|like|agree|believe)|errad[oa]s?|incorret[oa]s?
        |não (?:é|era|foi) (?:isso|assim|bem)|não (?:está|tá) (?:certo|correto)|não faz sentido|não gostei
        |incorrect[oa]s?|equivoc\w+|está mal|no (?:es|era) (?:eso|así|lo que|correcto)|no tiene sentido
        |no me gusta|faux|fausse|incorrecte|tromp\w+|pas (?:ça|correct|bon|ce que)|falsch\w*|stimmt nicht
        |nicht (?:richtig|korrekt|das,? was)|sbagli\w+|non è (?:corretto|giusto|quello)|outdated
        |out of date|misleading|hallucinat(?:ed|ing)|incomplete|not (?:complete|valid|enough)
        |the (?:correct|right|actual) (?:\w+ ){1,2}is|(?:o|a) (?:\w+ )?(?:corret|cert)[oa] (?:é|seria)
        |confusing|doesn'?t exist
        |(?:looks?|seems?|feels?|is|are|'s) (?:\w+ )?(?:off|bad|odd|strange|awful|terrible)|estranh[oa]
        |ruim|fei[oa]|confus[oa]|rar[oa]|bizarre|komisch|неправильн[а-я]*|неверн[а-я]*
        |не (?:так|то|там|туда|нравится)|ошибся|ошибаешься|странно""",
        r"""違[うっく]|違います|ちが[ういく]|おかし[いく]|誤[りっ解]|正しくな|変です|ダメ|だめ|よくな
        |良くな|いまいち|イマイチ|[見み読使][みい]?(?:づら|にく)|[わ分]かり(?:づら|にく)|ず[れら]て
        |ズレ|ミス|間違|違和感|微妙|不[对對]|[错錯]了|搞[错錯]|不正[确確]|有[误誤]|不是[这這]|不合理|誤解
        |勘違|不自然|矛盾|不適切|嘘|[写寫弄理解][错錯]|有[问問][题題]|奇怪|不太[对對好]|不好|[误誤]解
        |不[准準]|[难難]看|틀렸|틀린|잘못|그게 아니|아닌데|아니야|아니잖|이상[해한하]|어색|별로|오해
        |다른데|안 ?맞|맞지 않""",
    ),
    "restates_intent": Phrases(
        r"""i (?:\w+ )?(?:said|told you|asked|meant|wanted|mentioned|expected|was (?:asking|talking
        |expecting))|i mean|as i (?:said|stated)|i (?:didn'?t|did not|never) (?:say|ask|mean|want|tell)
        |not what (?:i|we)|we (?:said|agreed)|(?:was|were|is|are|'s|'re) supposed to
        |eu (?:já |não )?(?:disse|falei|pedi|queria)|quis dizer|te (?:dije|pedí)|(?:ya|no) (?:dije|pedí)
        |me ref(?:iero|ería)|quise decir|(?:j'ai|je t'ai|je n'ai pas) (?:dit|demandé)|je voulais
        |ich (?:meinte|sagte|wollte)|habe? (?:\w+ ){0,2}gesagt|ho (?:detto|chiesto)|intendevo
        |i (?:\w+ )?(?:intended|suggested)|my intention (?:is|was)
        |i(?:'m| am| was) (?:talking about|referring to|not asking)|my (?:point|question) (?:is|was)
        |to be clear|the (?:whole )?point (?:is|was)|o que eu (?:quero|pedi)|(?:estou|tô|estava) falando
        |era pra|я (?:же |не )?(?:сказала?|говорила?|просила?|имела? в виду)""",
        r"""言いました|言った(?:よ|の|はず|じゃ|で)|頼んで|指示した|という意味|意図(?:と|して|では)
        |はずです|つもり|のことです|の話です|聞いて(?:い?る|い?ま)|言って(?:い?る|い?ま|ん)|伝えた
        |そういう(?:こと|意味)(?:では|じゃ)|我(?:是|不是|刚才|之前|已经)?[说說]|我的意思|我要的是|没让你
        |我让你|我指的|我(?:想|[问問])的是|我是(?:想|指|要|[问問])|했잖|라니까|말했|내 말은
        |라는 (?:뜻|말|거)|라고 했|원한 ?[건게]|의도[는가]|얘기야""",
    ),
    "blames_assistant": Phrases(
        r"""(?:you|u)(?:'ve| have| had)? (?:\w+ )?(?:forgot\w*|missed|broke\w*|ignored|removed|deleted
        |skipped|left|messed|didn'?t|did not|haven'?t|never|keep|shouldn'?t|should (?:not|have)|changed
        |introduced)|you(?:'re| are| were| have) (?:not|still|over\w+)
        |why (?:\w+ ){0,2}(?:did|are|do|would|have|were)(?:n'?t)? (?:you|u|we)|what are you doing
        |who told you|(?:você|vc) (?:não|esqueceu|quebrou|removeu|apagou)|por ?que (?:você|vc)|olvidaste
        |rompiste|borraste|no (?:has|hiciste)|por qué (?:has|\w+ste)
        |(?:tu as|t'as|vous avez) (?:oublié|cassé|supprimé)|tu n'as pas|pourquoi (?:tu|as-tu)
        |du hast (?:\w+ ){0,4}(?:vergessen|nicht|gelöscht)|warum hast du|hai dimenticato|perché hai
        |why (?:you|u)|as you (?:said|mentioned|claimed)
        |you (?:\w+ )?(?:did it|made|put|used|assumed|said|seem)
        |did(?:n'?t)? you (?:even|really|actually|forget|not)|esqueceu
        |(?:você|vc) (?:fez|mudou|alterou|colocou|errou)|ты (?:не|забыл|сломал|удалил)|(?:зачем|почему) ты""",
        r"""勝手に|忘れて|漏れて|抜けて|(?:なんで|なぜ|どうして).{0,30}(?:たの|たん|てるの|ないの)
        |(?:し|やっ|読ん|見)(?:て|で)(?:い)?(?:ない|ません)(?:よ|ね|の|か)|守って
        |無視し(?:て(?:い|る|な|ま)|な)|漏れ|足りな|足りて|你(?:没|沒|忘|漏|又|怎[么麼]|把)
        |你[为為]什[么麼]|[为為]什[么麼](?:你|要|不)|漏了|漏掉|[遗遺]漏|忘了|少了|빠졌|빠뜨|빼먹|누락
        |[마맘]음?대로|왜 .{0,30}(?:했|한 ?거|안 )|안 ?했|안 ?하고""",
    ),
    "asks_to_undo": Phrases(
        r"""revert|undo|undid|roll ?(?:it |that |this )?back
        |(?:put|change|bring|move|add|switch) (?:\w+ ){1,3}back|go back to|start over|redo
        |(?:remove|delete|drop|scrap) (?:that|those|it|them)|get rid of|revert[ae]r?|desfa(?:z|ça|zer)
        |volt[ae]r? (?:para|pro|ao|como)|revierte|deshaz|deshacer|annule[rz]?|remets|reviens|rückgängig
        |zurücksetzen|annulla|ripristina|верни(?:те)?|откати(?:те)?|отмени(?:те)?""",
        r"""戻して|元に戻|取り消|やり直|撤[销銷回]|回[滚滾退]|改回|[还還]原|恢[复復]|重做|되돌|롤백|원복
        |원래대로""",
    ),
    "prohibits": Phrases(
        r"""(?:please|but|and|just) (?:don'?t|do not|never|stop)|should(?:n'?t| not)
        |(?:i|we) (?:don'?t|do not) (?:\w+ )?(?:want|need)|no need|let'?s not|not (?:needed|necessary)
        |(?:doesn'?t|does not) need|unnecessary|redundant|overkill|(?:is|are|'s|way|bit|feels|looks) too
        |não (?:quero|precisa|use|usa|faça|faz|mexa|deve\w*)
        |no (?:quiero|uses|hagas|toques|hace falta|deber\w+)|je ne veux pas|pas besoin
        |ne (?:fais|touche) pas|n'utilise pas|(?:bitte|will|soll\w*) (?:\w+ )?(?:nicht|kein\w*)
        |non (?:voglio|usare|serve)|we (?:only|never)|must not|mustn'?t
        |não é (?:pra|para|necessário)|desnecessári[oa]|nada de
        |не (?:надо|нужно|делай|трогай|используй|долж[а-я]+)""",
        r"""(?:^|[.,!;\n] ?)(?:don'?t|do not|never|stop)\b|ないで(?:[くほ欲下.、\n]|$)
        |やめて|[い要]らな|必要(?:は|が)?(?:ない|ありません)|すぎ
        |しなくて(?:い|良|よ|大丈夫)|なくて(?:いい|良い|よい)|不要|不需要|不用|不[应應][该該]|没必要
        |[别別][改用加动]|禁止|余計|冗長|過剰|[不无無]必|不能|多[余餘]|太[多长長复複大小啰]|不想|지 ?마
        |지 말|필요 ?없|면 안|너무 [^좋]|말아|불필요|않아도|안 ?해도""",
    ),
    "contrasts": Phrases(
        r"""instead|rather than|actually|should (?:\w+ )?(?:be|have|use)|em vez d\w+|ao invés
        |na verdade|deveria|en (?:vez|lugar) de|en realidad|debería|au lieu d\w*|plutôt|en fait|devrait
        |(?:an)?statt|stattdessen|sondern|eigentlich|invece|вместо|на самом деле""",
        r"""代わりに|やっぱり|やはり|べき|[应應][该該]|其[实實]|대신""",
    ),
    "substitutes": Phrases(
        r"""and not|not (?:\w+ ){1,4}but|e não|y no|et non|et pas|und nicht|а не""",
        r"""[,;—] ?(?:not|não|pas|nicht|non) |(?:では|じゃ|で)なく|而不是|而是|말고|아니라|아니고""",
    ),
    "reports_persistence": Phrases(
        FAILURE_PHRASES
        + r"""|still (?:\w+ing|some|an?|has|have|gets|looks|says|fails)|even (?:after|though|with)
        |same (?:\w+ )?(?:thing|reason|behaviou?r|bug|output|warning)|keeps? (?:on )?\w+ing
        |didn'?t (?:\w+ )(?:work|help|fix)|nothing (?:is )?(?:changed|happen\w+)
        |ainda (?:não|est[áa]o?|estou|tá|dá|aparece|tem|com|assim)|permanece|persiste
        |continu(?:a|o|am) (?:igual|sem|com|não|[oa] mesm[oa]|\w+ndo|errad[oa]|incorret[oa])
        |mesmo (?:após|depois|assim|\w+ndo)|(?:é|foi) o mesmo|sigo \w+ndo|aún no|même après
        |mesmo (?:erro|problema)|sigue (?:igual|sin|\w+ndo)|todavía|mismo (?:error|problema)
        |toujours (?:pas|le|la)|même (?:erreur|problème)|immer noch|noch immer|weiterhin|ancora non
        |все (?:еще|равно)|по-прежнему|опять|снова|та же ошибка""",
        r"""まだ.{0,20}(?:ない|ません|エラー|ます|てい?る)|[直治]って(?:い)?[なま]
        |変わ(?:らな|らず|りません|って(?:い)?[なま])|同じエラー|ままで|相変わらず
        |[还還]是(?:[不没沒有报報会會错錯]|一[样樣])|仍然|依然|依[旧舊]|여전히|아직(?:도| 안)
        |그대로(?:야|인데|예요|네|입니다)|똑같(?:아|은데|네)|계속 안""",
    ),
    "reports_defect": Phrases(
        r"""(?:is|are|was|does|do|did|has|have|wo|ca)n'?t (?:\w+ )?(?:work|show|see|load|appear|display
        |render|match|open|updat|chang|run|look)\w*
        |not (?:\w+ )?(?:work|show|see|load|appear|display|render|match|updat)\w*|broken?
        |(?:is|are|'s|'re|be|still) missing
        |no longer|any ?more|there(?: is| are|'s) no|worse|disappeared|weird|ugly|regressed
        |não (?:\w+ )?(?:funcion|aparec|abr|carreg|mostr)\w+|quebr\w+|falt(?:ou|ando)|sumiu
        |no (?:\w+ )?(?:funcion|aparec|carg|muestr)\w+|roto|(?:marche|fonctionne|s'affiche) (?:pas|plus)
        |cassé|manque|(?:funktioniert|geht|klappt) (?:\w+ )?nicht|kaputt|fehlt|non funziona
        |(?:isn'?t|aren'?t|not) (?:being|there|visible)|can'?t (?:find|click)|nothing (?:shows|appears)
        |crash(?:es|ed)|cut off|overlap\w*
        |não (?:\w+ )?(?:est(?:á|ou|ão) \w+ndo|consigo|ficou|mudou|foi|veio|vejo)|deu (?:erro|ruim)
        |dando erro|не (?:работает|вижу|отображается|помогло)|сломал[а-я]+|пропал[а-я]*""",
        r"""(?:動[かき]|されて?い?|できて?い?|なってい?|出てい?)(?:ない|ません)|壊れ|崩れ|消え[たて]
        |てしま[いうっ]|ちゃ[うっ]|見えな|見当たら|効[かい]て?[なま]|エラー(?:が|に)|固まる|不工作|不行
        |[没沒]有?(?:生效|反[应應]|效果|[显顯]示)|不[显顯]示|看不到|不[见見]了|不具合|[报報][错錯]
        |[无無]法|打不[开開]|[没沒]有?(?:[变變]化|更新|改)|안 ?[돼되됨보나]|깨[져졌짐]|사라[졌져]
        |(?:되|하|보이|나오)지 않|[에오][러류]가? ?[나났뜨떠]""",
    ),
    "challenges": Phrases(
        r"""why (?:not|is|are|do|does|was|can'?t)
        |(?:can|should|did|is|are|would|wasn|do|does)n?'t (?:we|you|it|that|this|there)|i thought
        |are you sure|do we (?:really|even)|really need|no\?|huh|por ?que (?:não|está|tem)
        |não (?:deveria|era pra|seria)|tem certeza|achei que|por qué no|no debería|estás seguro|pensé que
        |pourquoi (?:ne )?pas|tu es sûr|je pensais|warum (?:nicht|ist)|bist du sicher|ich dachte
        |perché non|sei sicuro|(?:is|are) (?:this|that|these|it) (?:\w+ )?(?:really|necessary|needed)
        |what happened to|what'?s the point|não (?:é|tem|tinha) [^.?]{1,60}\?|faz sentido\?|почему не
        |зачем|разве|ты уверен|я думала?""",
        r"""(?:では|じゃ)ない(?:の|です|でしょう)?か?\?|のでは|んじゃない|本当に|なぜ|なんで
        |(?:ない|ません)(?:です)?か|ない\?|っけ|必要(?:ある|あります|ですか)|合って(?:い?る|い?ます)
        |[为為]什[么麼]|不是.{0,20}[吗嗎]|[难難]道|[确確]定[吗嗎]|有必要|[怎][么麼](?:没|还|会|又)
        |아니[야에예]요?\?|아닌가|않[아나]요?\?|확실해|왜 |맞[아나]요?\?|거 ?아[니냐]""",
    ),
    "exasperated": Phrases(
        r"""wtf|omfg|ffs|fuck\w*|damn|dude|ugh+|come on|seriously|stupid|what are you|porra|caralho
        |merda|pqp|joder|mierda|putain|merde|verdammt|scheiße|cazzo|блин|бля[а-я]*""",
        r"""\?[?!]|!\?|ふざけ|いい加減|何度も|何回|他[妈媽]的|卧槽|搞什[么麼]|몇 ?번을|씨발|제발""",
    ),
    "asks_to_revise": Phrases(
        r"""remove|delete|drop|rename|reword|rewrite|simplify|shorter|simpler|adjust
        |change (?:it|that|the)|make it|keep|only|remov[ae]r?|tir[ae]r?|ajust[ae]r?|corri[jg][ae]
        |troc[ae]r?|mud[ae]r?|apenas|quita|elimina|cambia|supprime|enlève|entferne|ändere|togli|убери
        |удали|исправь|поменяй""",
        r"""直して|修正して|変えて|変更して|消して|削除して|外して|だけで|のみ|改成|改[为為]|去掉
        |[删刪][掉除]|只[要需]|[简簡]化|수정해|바꿔|고쳐|빼[줘고자]|지워""",
    ),
    "adds_request": Phrases(
        r"""also|and|now|next|then|add|create|write|implement|run|let'?s
        |(?:can|could) (?:you|we) (?:also|add)|how|agora|também|adicion[ae]|cri[ae]|vamos|como|qual|ahora
        |también|añade|agrega|crea|maintenant|ajoute|comment|jetzt|füge|erstelle|wie|adesso|aggiungi
        |теперь|также|добавь|создай|давай|как""",
        r"""次[にはの]|では|じゃあ|あと|それと|追加|接下[来來]|[现現]在|另外|再|[帮幫]我|新增
        |添加|이제|다음|그리고|그럼|추가""",
        is_opening=True,
    ),
    "reports_success": Phrases(
        SUCCESS_PHRASES
        + r"""|thanks|thank you|funcionou|deu certo|obrigad[oa]|ya funciona|gracias|ça marche|merci|danke
        |grazie|заработало|спасибо""",
        r"""ありがと|直りました|動きました|できました|[谢謝]{2}|可以了|成功了|감사|고마|해결[됐되]""",
    ),
    "approves": Phrases(
        r"""yes|yeah|yep|sure|ok(?:ay)?$|great|good|perfect|nice|awesome|excellent|cool|thanks?|lgtm
        |looks good|continue|proceed|go ahead|commit|push|sim|ótimo|perfeito|obrigad[oa]|beleza|pode|vale
        |gracias|perfecto|oui|merci|parfait|ja|danke|super|gut|grazie|perfetto|да|ок|спасибо|отлично
        |хорошо""",
        r"""はい|ありがと|いいですね|いいね|お願い|続け|好的|可以|[谢謝]{2}|很好|[继繼][续續]|좋[아습네]
        |네[ ,.]|응|고마|감사|진행""",
        is_opening=True,
    ),
}

REPLY_PHRASES = {
    "reply_concedes": Phrases(
        r"""you(?:'re| are| were) (?:\w+ )?(?:right|correct)
        |(?:tem|tens|tienes|tiene) (?:toda a? ?(?:la )?)?raz(?:ão|ón)|você está (?:\w+ )?cert[oa]
        |(?:as|avez) (?:\w+ ){0,3}raison|(?:hast|haben) (?:\w+ )?recht|hai (?:\w+ )?ragione
        |(?:the|your|good|great|important) correction|i stand corrected
        |(?:ты|вы) (?:[а-я]+ )?прав[аы]?""",
        r"""おっしゃる(?:通|とお)り|仰る通り
        |その(?:通|とお)り|確かに|おっしゃる|もっとも|[你您][说說][得的][对對]
        |[你您]是[对對]的|[确確][实實]|ご指摘|[说說]得(?:对|對|没错)|[没沒][错錯]
        |[你您]的.{0,8}(?:是[对對]的|正[确確])|맞습니다|맞아요|맞네요|말씀이 맞|지적|맞는 말씀
        |말씀하신 대로|그러네요""",
    ),
    "reply_apologizes": Phrases(
        r"""sorry|apologi\w+|my (?:mistake|bad|fault|error|oversight)|i was wrong|oops
        |i (?:\w+ )?(?:mis(?:understood|read|interpreted|sed|takenly)|overlooked|forgot|incorrectly
        |over-?\w+ed|should(?:n'?t| not)? have|assumed|broke|accidentally)|desculp\w+|erro meu|meu erro
        |errei|perdón|disculp\w+|lo siento|mi error|me equivoqué|désolée?|pardon|mon erreur|entschuldig\w+
        |mein fehler|tut mir leid|scusa\w*|that'?s on me
        |my (?:\w+ )?(?:\w+ )?(?:was|were) (?:wrong|incorrect|misleading|off)
        |i (?:was )?(?:conflat|overcomplicat|overthink|misunderstand|confus)\w+
        |i (?:got|had) (?:\w+ ){1,2}(?:wrong|backwards)|i jumped|entendi errado|falha minha|esqueci
        |извини(?:те)?|прости(?:те)?|моя ошибка""",
        r"""すみません|すいません|申し訳|失礼(?:いた)?しました|ごめん|誤解して|勘違い|見落と
        |(?:私|こちら)の(?:ミス|誤り|間違|理解|確認不足)|間違(?:え|って)(?:て|い)?ました|誤りでした
        |不正確でした|漏れて(?:い)?ました|抱歉|[对對]不起|我(?:理解|搞|弄)[错錯]|我的[错錯]|不好意思
        |我(?:之前|[刚剛]才).{0,20}(?:[错錯误誤漏]|不[对對准])|是我|我.{0,4}(?:疏忽|忽略|[误誤]解|漏)|죄송
        |미안|제 실수|제가 잘못|놓쳤|잘못 (?:이해|봤|알)|착각""",
    ),
    "reply_credits": Phrases(
        r"""(?:good|great|nice|fair|excellent) (?:catch|point|call)|fair enough|boa observação|bom ponto
        |bem visto|buen punto|buena observación|bien vu|bonne remarque|guter (?:punkt|hinweis|einwand)
        |you caught|bem observado|boa pegada|хорошее замечание""",
        r"""いい指摘|良い指摘|鋭い|有道理|좋은 포인트""",
    ),
    "reply_revises": Phrases(
        r"""revert\w*|undo|restor\w+|instead|properly|correct(?:ed|ing|ion)|remov(?:e|ed|ing)|simplif\w+
        |rethink|reconsider|let me fix (?:that|this)|different approach|desfaz\w+|corrig\w+
        |remov(?:er|endo|ido)|rückgängig|korrigier\w+|correggo|drop(?:ped|ping)?|scrap\w*|switch(?:ed|ing)
        |rewrit\w+|ajust\w+|исправл[а-я]+|верну|откач[а-я]+|уберу""",
        r"""戻し|直します|削除します|修正しま|変更しま|書き直|外しま|訂正|改回|撤[销銷回]|[纠糾更]正
        |見直|改成|改[为為]|去掉|重新|되돌|수정하겠|제거하겠|바꾸겠|고치겠""",
    ),
    "reply_reports_persistence": Phrases(
        r"""still|persists?|same (?:error|issue|problem)|(?:real|actual) (?:issue|problem|cause)
        |my (?:previous|earlier|last)|ainda|persiste|mesmo erro|todavía|sigue|toujours|immer noch
        |все еще""",
        r"""まだ|依然|先ほどの|本当の原因|仍然|[还還]是|真正的|여전히|아직""",
    ),
    "reply_answers": Phrases(
        r"""(?:good|great|excellent|interesting) (?:questions?|idea|suggestion)|yes|no|sure|perfect
        |(?:boa|ótima) (?:pergunta|ideia)|sim|perfeito|buena (?:pregunta|idea)|bonne (?:question|idée)|oui
        |gute (?:frage|idee)|да""",
        r"""[い良]い(?:質問|アイデア)|はい|好[问問][题題]|好主意|是的|좋은 (?:질문|생각)""",
        is_opening=True,
    ),
    "reply_acknowledges": Phrases(
        r"""ah|oh|i see|got it|understood|i understand|right|fair|agreed|entendi|entendido|faz sentido
        |entiendo|compris|je vois|verstanden|capito|noted|makes sense|point taken|you want|certo|verdade
        |boa|tem sentido|понял|понятно""",
        r"""なるほど|理解しました|そうですね|[わ分]かりました|明白|理解了|懂了|[对對],|了解|承知|收到
        |好的?,|이해했|그렇네요|아[,!]|알겠|맞[다아]""",
        is_opening=True,
    ),
}

# A model reasons mostly in English, whatever the language of the user.
REASONING_PHRASES = {
    "reasoning_concedes": Phrases(
        r"""(?:user is|user's|they're|they are|he's|she's|you're) (?:\w+ )?(?:right|correct|correcting
        |pointing out|frustrated|annoyed|upset|unhappy|pushing back|complaining|not (?:happy
        |satisfied))|user (?:\w+ )?(?:corrected|rejected|disagrees|point(?:s|ed) out|caught
        |doesn't (?:want|like))|i (?:\w+ )?(?:misunderstood|misread|misinterpreted|forgot|overlooked
        |was wrong|shouldn't have)|i made (?:a mistake|an error)|my mistake""",
        r"""ユーザー[はが].{0,60}指摘|用[户戶](?:指出|纠正|说得对)|사용자가 .{0,60}지적""",
    ),
    "reasoning_reports": Phrases(
        r"""user (?:is )?(?:say(?:s|ing)|report(?:s|ing)|notic(?:ed|ing)|clarif\w+|remind\w+|seeing)|still
        |the (?:issue|problem) is""",
        r"""ユーザー[はが].{0,60}(?:言って|報告)|用[户戶][说說反]""",
    ),
    "reasoning_sees_request": Phrases(
        r"""user (?:is |also |now )?(?:ask(?:s|ing)|wants|confirm\w+|approv\w+|chose|selected)""",
        r"""ユーザー[はが].{0,60}(?:質問|求めて|依頼)|用[户戶](?:想|要|希望|[问問])""",
    ),
}
