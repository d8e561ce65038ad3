// Prints a file as VS Code's own tokenizer marks it: tokenize.mjs FILE
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(new URL("../../../../tools/vscode/", import.meta.url));
const oniguruma = require("vscode-oniguruma");
const textmate = require("vscode-textmate");

const classes = {
  comment: /^comment\./,
  constant: /^constant\.language\./,
  dtype: /^support\.type\./,
  function: /^entity\.name\.function\./,
  keyword: /^(keyword\.control|keyword\.operator\.word|storage\.type)\./,
  model: /^entity\.name\.type\./,
  number: /^constant\.numeric\./,
  string: /^string\./,
};

await oniguruma.loadWASM(readFileSync(require.resolve("vscode-oniguruma/release/onig.wasm")));
const [{ path, scopeName }] = require("./package.json").contributes.grammars;
const registry = new textmate.Registry({
  onigLib: Promise.resolve(oniguruma),
  loadGrammar: async () => require(path),
});
const grammar = await registry.loadGrammar(scopeName);

let state = textmate.INITIAL;
for (const line of readFileSync(process.argv[2], "utf8").split("\n")) {
  const { tokens, ruleStack } = grammar.tokenizeLine(line, state);
  state = ruleStack;
  const runs = [];
  for (const { startIndex, endIndex, scopes } of tokens) {
    const kind = Object.keys(classes).find((name) => scopes.some((s) => classes[name].test(s)));
    if (runs.length === 0 || runs.at(-1).kind !== kind) runs.push({ kind, text: "" });
    runs.at(-1).text += line.slice(startIndex, endIndex);
  }
  if (!line.startsWith("#"))
    console.log(runs.map(({ kind, text }) => (kind ? `<${kind} ${text}>` : text)).join(""));
}
