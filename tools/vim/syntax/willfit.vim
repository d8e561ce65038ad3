" Highlighting for willfit models. Where two matches start together, the later one wins.
if exists('b:current_syntax')
  finish
endif

syntax match willfitOperator /|>\|[-+*/%@&|^~<>=]\|!=/
syntax match willfitFunction /\<\K\k*\ze\s*(/
syntax match willfitModel /\<[[:upper:]]\k*\ze\s*(/
syntax match willfitInferred /\<_\>\|\.\.\./
syntax match willfitNumber /\v%(<\d[0-9_]*%(\.[0-9_]*)?|%(\k|\.)@4<!\.\d[0-9_]*)%([eE][+-]?\d[0-9_]*)?/
syntax match willfitNumber /\v<\d[0-9_]*%(\.\d[0-9_]*)?%([KMGT]i?|k)?B>/
syntax match willfitDtype /\v<%(bool|u4|i4|u8|i8|i16|i32|i64|f8e4m3|f8e5m2|f16|bf16|f32|f64|c64|c128)>%(\s*\()@!/
syntax match willfitDtype /\v<%(uint4|int4|uint8|int8|int16|int32|int64|float8_e4m3fn|float8_e5m2)>%(\s*\()@!/
syntax match willfitDtype /\v<%(float16|bfloat16|float32|float64|complex64|complex128)>%(\s*\()@!/

syntax keyword willfitKeyword break continue del elif else for if import pass with
syntax keyword willfitKeyword and in is not or
syntax keyword willfitConstant False None True false true

" Soft keywords count only where they begin their statement, as in lib/Syntax/Lines.cpp.
function! s:Soft(group, words, before, options) abort
  execute 'syntax match' a:group '#\v<%(' . a:words . ')>%(%(^|[{};])\s*\w+)@<=' . a:before . '#' a:options
endfunction
let s:name = '%(\s+%(%(and|else|for|if|in|is|not|or)>)@!\K)@='
let s:operand = '%(\s*%(\[.*\]\s*)?[-+*/%@&|^]{0,2}\=\=@!)@!%(\s*%(\k|["''([{*+~-]|$))@='
call s:Soft('willfitDeclaration', 'model|step|scenario', s:name, 'nextgroup=willfitName skipwhite')
call s:Soft('willfitDeclaration', 'buffer|cache|const|dim|input|layer|param', s:name, '')
call s:Soft('willfitKeyword', 'output|probe|require', s:operand, '')
syntax match willfitName /\K\k*/ contained

syntax region willfitString start=/\z(["']\)/ skip=/\\./ end=/\z1\|$/ contains=willfitEscape
syntax match willfitEscape /\\./ contained
syntax match willfitComment /#.*/ contains=willfitTodo,@Spell
syntax keyword willfitTodo TODO FIXME XXX contained

highlight default link willfitComment Comment
highlight default link willfitConstant Constant
highlight default link willfitDeclaration Keyword
highlight default link willfitDtype Type
highlight default link willfitEscape SpecialChar
highlight default link willfitFunction Function
highlight default link willfitInferred Special
highlight default link willfitKeyword Statement
highlight default link willfitModel Structure
highlight default link willfitName Structure
highlight default link willfitNumber Number
highlight default link willfitOperator Operator
highlight default link willfitString String
highlight default link willfitTodo Todo

let b:current_syntax = 'willfit'
