"""Print the words that a highlighter and the language disagree on: keywords.py ROOT"""

import json
import re
import sys
from pathlib import Path

root = Path(sys.argv[1])


def words(pattern, text):
    return {word for group in re.findall(pattern, text) for word in re.findall(r"\w+", group)}


def textmate_words(node, scopes):
    """The first group of alternatives in each rule that gives one of these scopes."""
    if isinstance(node, list):
        return set().union(*(textmate_words(child, scopes) for child in node))
    if not isinstance(node, dict):
        return set()
    first = node.get("captures", node.get("beginCaptures", {})).get("1", node)
    group = re.search(r"\(([\w|]+)\)", node.get("match", node.get("begin", "")))
    own = group[1].split("|") if group and first.get("name", "").startswith(scopes) else []
    return set(own) | textmate_words(list(node.values()), scopes)


def compare(what, found, expected):
    print(f"{what}: missing {sorted(expected - found)}, surplus {sorted(found - expected)}")


keywords = words(r'\.Case\("(\w+)"', (root / "lib/Syntax/Tokenize.cpp").read_text())
dtypes = words(r'\{DType::\w+, ("\w+", "\w+")', (root / "lib/IR/DType.cpp").read_text())
assert "scenario" in keywords
assert "bf16" in dtypes

textmate = json.loads((root / "tools/vscode/syntaxes/willfit.tmLanguage.json").read_text())
keyword_scopes = ("keyword.", "storage.", "constant.language.")
compare("TextMate keywords", textmate_words(textmate, keyword_scopes), keywords)
compare("TextMate dtypes", textmate_words(textmate, "support.type."), dtypes)

vim = (root / "tools/vim/syntax/willfit.vim").read_text()
hard = words(r"syntax keyword willfit(?:Keyword|Constant) (.*)", vim)
soft = words(r"call s:Soft\('\w+', '(.*?)'", vim)
compare("Vim keywords", hard | soft, keywords)
compare("Vim dtypes", words(r"willfitDtype /\\v<%\((.*?)\)", vim), dtypes)
