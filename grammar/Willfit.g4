// The willfit model language; docs/language.md explains it.
//
// The parser sees one logical line at a time. lib/Syntax/Lines.cpp cuts the tokens into lines,
// matches the braces of blocks, and turns soft keywords that begin no statement into names. So a
// broken line costs one error, the parse tree never grows with the file, and nearly every decision
// below needs one token of lookahead.
grammar Willfit;

// Tokenize.cpp picks the keywords out of the names, since a lexer rule for each is slow to load.
tokens {
  // Soft keywords: names, except where they begin their statement. They must stay together.
  BUFFER, CACHE, CONST, DIM, INPUT, LAYER, MODEL, OUTPUT, PARAM, PROBE, REQUIRE, SCENARIO, STEP,
  AND, BREAK, CONTINUE, DEL, ELIF, ELSE, FALSE, FOR, IF, IMPORT, IN, IS, NONE, NOT, OR, PASS, TRUE,
  WITH,
  // Made by Lines.cpp: a name before `=` inside brackets, and the pair `is not`.
  KEYWORD, IS_NOT
}

line: (declaration | blockHead | statement) EOF;

// A setting's value on the command line.
flagValue: expression EOF;

declaration
  : IMPORT (STRING | NAME ('.' NAME)*)
  | CONST NAME '=' expressions
  | DIM NAME '=' expression
  ;

// Each is followed by `{`, lines, and `}`.
blockHead
  : (MODEL | STEP) NAME ('(' (parameter (',' parameter)* ','?)? ')')?
  | SCENARIO NAME
  | FOR targets IN expressions
  | (IF | ELIF) expression
  | ELSE (IF expression)?
  | WITH expression (',' expression)*
  ;

parameter: NAME | KEYWORD '=' expression;

statement
  : INPUT NAME (':' tensorType)? ('=' expression)?
  | OUTPUT expressions
  | LAYER NAME '=' expression
  | (PARAM | BUFFER) NAME ':' tensorType
  | CACHE NAME
  | REQUIRE expression (',' expression)?
  | PROBE expression
  | DEL expressions
  | BREAK
  | CONTINUE
  | PASS
  | expressions (('=' expressions)+ | UPDATE expressions)?
  ;

tensorType: NAME ('.' NAME)? sizes? | sizes;
sizes: '[' (item (',' item)* ','?)? ']';

// Python's expressions, loosest first, with `|>` between comparison and arithmetic.
expressions: item (',' item)* ','?;
item: '*'? expression;
expression: disjunction (IF disjunction ELSE expression)?;
disjunction: conjunction (OR conjunction)*;
conjunction: negation (AND negation)*;
negation: NOT* comparison;
comparison: pipeline (comparator pipeline)*;
comparator: COMPARE | NOT? IN | IS | IS_NOT;
pipeline: bitOr ('|>' bitOr)*;
bitOr: bitXor ('|' bitXor)*;
bitXor: bitAnd ('^' bitAnd)*;
bitAnd: shift ('&' shift)*;
shift: sum (('<<' | '>>') sum)*;
sum: term (('+' | '-') term)*;
term: factor (('*' | '/' | '//' | '%' | '@') factor)*;
factor: ('+' | '-' | '~')* postfix ('**' factor)?;
postfix: atom trailer*;

trailer
  : '(' (argument (clauses | (',' argument)* ','?))? ')'
  | '[' subscript (',' subscript)* ','? ']'
  | '.' NAME
  ;

argument: (KEYWORD '=' | '*' | '**')? expression;
subscript: expression sliceTail? | sliceTail;
sliceTail: ':' upper = expression? (':' step = expression?)?;

atom
  : NAME | INTEGER | REAL | BYTES | STRING | TRUE | FALSE | NONE | ELLIPSIS
  | '(' elements? ')'
  | '[' elements? ']'
  | '{' (entry (clauses | (',' entry)* ','?))? '}'
  ;

elements: item (clauses | (',' item)* ','?);
entry: expression ':' expression;
clauses: forClause (forClause | ifClause)*;
forClause: FOR targets IN disjunction;
ifClause: IF disjunction;
targets: target (',' target)* ','?;
target: '*'? NAME | '(' targets ')';

ASSIGN: '=';
COLON: ':';
COMMA: ',';
COMPARE: '==' | '!=' | '<' | '<=' | '>' | '>=';
DOT: '.';
ELLIPSIS: '...';
LBRACE: '{';
LBRACKET: '[';
LPAREN: '(';
PIPE: '|>';
POWER: '**';
RBRACE: '}';
RBRACKET: ']';
RPAREN: ')';
SEMICOLON: ';';
UPDATE: ([-+*/%@&|^] | '//' | '**') '=';

// The lexer is given an image of the text, made by Tokenize.cpp. Each digit arrives as `0`, and
// each byte of a letter as `x`, unless a number below may hold that letter.
NAME: [a-zA-Z_] [a-zA-Z0-9_]*;
INTEGER: Digits;
REAL: (Digits '.' Digits? | '.' Digits) Exponent? | Digits Exponent;
BYTES: Digits ('.' Digits)? ([KMGT] 'i'? | 'k')? 'B';
STRING: '"' (~["\\\r\n] | '\\' ~[\r\n])* '"' | '\'' (~['\\\r\n] | '\\' ~[\r\n])* '\'';
OPEN_STRING: '"' (~["\\\r\n] | '\\' ~[\r\n])* | '\'' (~['\\\r\n] | '\\' ~[\r\n])*;
COMMENT: '#' ~[\r\n]*;
NEWLINE: '\r'? '\n' | '\r';
SPACE: ([ \t\f] | '\\' '\r'? '\n')+ -> skip;
// Without this, ANTLR would drop a stray character silently.
STRAY: .;

fragment Digits: [0-9] ('_'? [0-9])*;
fragment Exponent: [eE] [+-]? Digits;
