"""The words around numbers that CLDR does not give. Lists are separated by `|`, and forms of one noun by `/`."""

from typing import NamedTuple

SYMBOLS = "&+=/@#*.-_<>×÷~%°±§≤≥≠‰∞√↑↓✓✗"


class Vocabulary(NamedTuple):
    symbols: str  # one name for each of SYMBOLS
    links: str  # decimal point | decimal comma | minus | a range's "to" | per | number (#5) | "and" before cents
    money: str  # $ | € | £ | ₹ | cent | penny | paisa, each as singular/plural, with /f if it is feminine
    clock: str  # on the hour | with minutes; {H} is the noun for hours
    date: str
    hours: str = ""  # singular/plural/f
    large_of: str = ""  # between a round million and its noun
    feminine: str = "(?!)"  # matches nouns before which a number takes its feminine form
    not_nouns: str = ""  # words before which a number is a bare label: "pulse 1 para"


VOCABULARIES = {
    "en": Vocabulary(
        "and|plus|equals|slash|at|hash|star|dot|dash|underscore|less than|greater than|times|divided by|about|percent|"
        "degrees|plus or minus|section|at most|at least|is not equal to|"
        "per mille|infinity|the square root of|up|down|yes|no",
        "point|comma|minus|to|per|number|and",
        "dollar/dollars|euro/euros|pound/pounds|rupee/rupees|cent/cents|penny/pence|paisa/paise",
        "{h} o'clock|{h} {m}",
        "{month} {day}, {year}",
    ),
    "fr": Vocabulary(
        "et|plus|égale|barre oblique|arobase|dièse|étoile|point|tiret|tiret bas|inférieur à|supérieur à|fois|"
        "divisé par|environ|pour cent|degrés|plus ou moins|paragraphe|au plus|au moins|différent de|"
        "pour mille|l'infini|racine carrée de|en hausse de|en baisse de|oui|non",
        "point|virgule|moins|à|par|numéro|et",
        "dollar/dollars|euro/euros|livre/livres/f|roupie/roupies/f|centime/centimes|penny/pence|paisa/paisas",
        "{h} {H}|{h} {H} {m}",
        "{day} {month} {year}",
        "heure/heures/f",
        "de",
        r"(?:heure|minute|seconde|semaine|personne|nuit|foi|page|place|chambre|carte|commande|ligne|livre|pièce|étape"
        r"|\w+(?:[ts]ion|ée|ette|elle|ure|[ae]nce|ité))s?",
        "pour|et|ou|à|au|de|du|des|sur|dans|en|est|si|puis|par|avec|rue",
    ),
    "es": Vocabulary(
        "y|más|igual a|barra|arroba|almohadilla|asterisco|punto|guion|guion bajo|menor que|mayor que|por|entre|"
        "aproximadamente|por ciento|grados|más o menos|sección|como máximo|como mínimo|distinto de|"
        "por mil|infinito|raíz cuadrada de|sube|baja|sí|no",
        "punto|coma|menos|a|por|número|con",
        "dólar/dólares|euro/euros|libra/libras/f|rupia/rupias/f|centavo/centavos|penique/peniques|paisa/paisas",
        "{h}|{h} y {m}",
        "{day} de {month} de {year}",
        "hora/horas/f",
        "de",
        r"(?!días?$|\w*[ea]mas?$|mapas?$|gigas?$|megas?$)\w+(?:as?|[cs]ión|[cs]iones|dad|dades)|noches?|vez|veces|partes?",
        "para|y|o|a|al|de|del|en|es|si|por|con|que|está|ha|la|las|el|los|hasta|se",
    ),
    "de": Vocabulary(
        "und|plus|gleich|Schrägstrich|at|Raute|Stern|Punkt|Bindestrich|Unterstrich|kleiner als|größer als|mal|"
        "geteilt durch|etwa|Prozent|Grad|plus minus|Paragraf|höchstens|mindestens|ungleich|"
        "Promille|unendlich|Wurzel aus|plus|minus|ja|nein",
        "Punkt|Komma|minus|bis|pro|Nummer|und",
        "Dollar/Dollar|Euro/Euro|Pfund/Pfund|Rupie/Rupien/f|Cent/Cent|Penny/Pence|Paisa/Paise",
        "{h} {H}|{h} {H} {m}",
        "{day} {month} {year}",
        "Uhr/Uhr",
        feminine=r"million|milliarde|stunde|minute|sekunde|woche|person|nacht",
    ),
    "it": Vocabulary(
        "e|più|uguale a|barra|chiocciola|cancelletto|asterisco|punto|trattino|trattino basso|minore di|maggiore di|"
        "per|diviso|circa|per cento|gradi|più o meno|paragrafo|al massimo|almeno|diverso da|"
        "per mille|infinito|radice quadrata di|più|meno|sì|no",
        "punto|virgola|meno|a|per|numero|e",
        "dollaro/dollari|euro/euro|sterlina/sterline/f|rupia/rupie/f|centesimo/centesimi|penny/pence|paisa/paise",
        "{h}|{h} e {m}",
        "{day} {month} {year}",
        "ora/ore/f",
        "di",
        r"(?!\w*[em]ma$|giga$)\w+(?:a|[sz]ione|tà)|notte",
        "per|e|o|a|al|di|del|della|da|in|è|se|su|con|che|ha|la|il|alla",
    ),
    "pt": Vocabulary(
        "e|mais|igual a|barra|arroba|cardinal|asterisco|ponto|hífen|sublinhado|menor que|maior que|vezes|"
        "dividido por|cerca de|por cento|graus|mais ou menos|parágrafo|no máximo|no mínimo|diferente de|"
        "por mil|infinito|raiz quadrada de|alta de|queda de|sim|não",
        "ponto|vírgula|menos|a|por|número|e",
        "dólar/dólares|euro/euros|libra/libras/f|rupia/rupias/f|centavo/centavos|pêni/pence|paisa/paisas",
        "{h} {H}|{h} {H} e {m}",
        "{day} de {month} de {year}",
        "hora/horas/f",
        "de",
        r"(?!dias?$|\w*[ea]mas?$|mapas?$|gigas?$|megas?$)\w+(?:as?|ção|ções|dades?|gem|gens)|noites?|vez|vezes|partes?",
        "para|e|ou|a|à|às|ao|de|do|da|em|na|é|se|por|com|que|está|até|pela",
    ),
    "nl": Vocabulary(
        "en|plus|is|schuine streep|apenstaartje|hekje|sterretje|punt|streepje|laag streepje|kleiner dan|groter dan|"
        "keer|gedeeld door|ongeveer|procent|graden|plusminus|paragraaf|hoogstens|minstens|is niet|"
        "promille|oneindig|wortel|plus|min|ja|nee",
        "punt|komma|min|tot|per|nummer|en",
        "dollar/dollar|euro/euro|pond/pond|roepie/roepie|cent/cent|penny/pence|paisa/paisa",
        "{h} {H}|{h} {H} {m}",
        "{day} {month} {year}",
        "uur/uur",
    ),
    "ar": Vocabulary(
        "و|زائد|يساوي|شرطة مائلة|آت|مربع|نجمة|نقطة|شرطة|شرطة سفلية|أقل من|أكبر من|ضرب|على|حوالي|بالمائة|درجة|"
        "زائد أو ناقص|المادة|على الأكثر|على الأقل|لا يساوي|"
        "بالألف|ما لا نهاية|جذر|ارتفاع|انخفاض|نعم|لا",
        "فاصلة|فاصلة|سالب|إلى|لكل|رقم|و",
        "دولار/دولارات|يورو/يورو|جنيه/جنيهات|روبية/روبيات/f|سنت/سنتات|بنس/بنسات|بيسة/بيسات/f",
        "{h}|{h} و{m} دقيقة",
        "{day} {month} {year}",
        "ساعة/ساعات/f",
    ),
    "hi": Vocabulary(
        "और|प्लस|बराबर|स्लैश|ऐट|हैश|स्टार|डॉट|डैश|अंडरस्कोर|छोटा है|बड़ा है|गुणा|भाग|लगभग|प्रतिशत|डिग्री|प्लस माइनस|धारा|"
        "अधिकतम|कम से कम|बराबर नहीं|"
        "प्रति हज़ार|अनंत|वर्गमूल|बढ़त|गिरावट|हाँ|नहीं",
        "दशमलव|दशमलव|माइनस|से|प्रति|नंबर|और",
        "डॉलर/डॉलर|यूरो/यूरो|पाउंड/पाउंड|रुपया/रुपये|सेंट/सेंट|पेनी/पेंस|पैसा/पैसे",
        "{h} {H}|{h} बजकर {m} मिनट",
        "{day} {month} {year}",
        "बजे/बजे",
    ),
}

UNITS = {  # only symbols with one reading: "m", "s" and "in" have several
    "km": "length-kilometer",
    "cm": "length-centimeter",
    "mm": "length-millimeter",
    "ft": "length-foot",
    "kg": "mass-kilogram",
    "mg": "mass-milligram",
    **dict.fromkeys(["µg", "μg", "mcg"], "mass-microgram"),
    "lb": "mass-pound",
    "lbs": "mass-pound",
    "oz": "mass-ounce",
    "ml": "volume-milliliter",
    "mL": "volume-milliliter",
    "km/h": "speed-kilometer-per-hour",
    "mph": "speed-mile-per-hour",
    "m²": "area-square-meter",
    "km²": "area-square-kilometer",
    "m³": "volume-cubic-meter",
    "°C": "temperature-celsius",
    "°F": "temperature-fahrenheit",
    "MB": "digital-megabyte",
    "GB": "digital-gigabyte",
    "TB": "digital-terabyte",
    "kWh": "energy-kilowatt-hour",
    "min": "duration-minute",
    "ms": "duration-millisecond",
}
CURRENCY_CODES = ("USD", "CAD", "AUD", "CHF", "JPY", "CNY", "BRL", "MXN", "AED", "SAR", "EGP")  # named by CLDR
CURRENCY_NAMES = {"euro": "€", "euros": "€", "Euro": "€", "रुपये": "₹"}  # only after the number
CURRENCY_ALIASES = {
    "EUR": "€",
    **dict.fromkeys(["INR", "Rs", "Rs.", "रु."], "₹"),
    "GBP": "£",
    "US$": "USD",
    "CA$": "CAD",
    "C$": "CAD",
    "A$": "AUD",
    "R$": "BRL",
    "MX$": "MXN",
    "ر.س": "SAR",
    "د.إ": "AED",
}
