" Indents by brackets and pipelines, as `willfit fmt` does.
if exists('b:did_indent')
  finish
endif
let b:did_indent = 1

setlocal autoindent nosmartindent indentexpr=WillfitIndent(v:lnum)
setlocal indentkeys=0{,0},0),0],0=\|>,!^F,o,O
let b:undo_indent = 'setlocal autoindent< smartindent< indentexpr< indentkeys<'

" A line with its strings blanked out and its comment dropped, so that their brackets do not count.
function! s:Code(number) abort
  let string = '"\%([^"\\]\|\\.\)*"\=\|''\%([^''\\]\|\\.\)*''\='
  let line = substitute(getline(a:number), string . '\|#.*',
        \ '\=submatch(0)[0] ==# "#" ? "" : repeat("s", strdisplaywidth(submatch(0)))', 'g')
  return substitute(line, '\s\+$', '', '')
endfunction

" The brackets that are open before a line. Each has the indent of its `contents`, that of its
" `closer` and that of the line which holds it, as `outer`, and whether it `is_block`.
function! s:OpenBrackets(number) abort
  let first = a:number - 1
  while first > 1 && getline(first) !~# '^\%(model\|step\|scenario\|const\)\s\+\K\k*\s*[({=]'
    let first -= 1
  endwhile
  let open = []
  for number in range(max([first, 1]), a:number - 1)
    let code = s:Code(number)
    let outer = indent(number)
    let at = match(code, '[][(){}]')
    while at >= 0
      if code[at] =~# '[[({]'
        let hangs = strpart(code, at) =~# '^[[({ ]*$'
        let column = strdisplaywidth(strpart(code, 0, at + 1))
        call add(open, {'outer': outer, 'closer': hangs ? outer : column - 1,
              \ 'contents': hangs ? outer + shiftwidth() : column,
              \ 'is_block': strpart(code, 0, at + 1) =~# '\%(\k\|[])}]\)\s*{$'})
        if open[-1].is_block
          call extend(open[-1], {'closer': outer, 'contents': outer + shiftwidth()})
        endif
      elseif !empty(open)
        let outer = remove(open, -1).outer
      endif
      let at = match(code, '[][(){}]', at + 1)
    endwhile
  endfor
  return open
endfunction

" The nearest line of code in a direction, or 0.
function! s:Neighbour(number, step) abort
  let number = a:number + a:step
  while number > 0 && number <= line('$') && s:Code(number) ==# ''
    let number += a:step
  endwhile
  return number > line('$') ? 0 : number
endfunction

" A stage lines up with the one before, or with an arrow near the start of the statement.
function! s:StageIndent(number, depth, base) abort
  let above = s:Neighbour(a:number, -1)
  while above > 0 && len(s:OpenBrackets(above)) > a:depth
    let above = s:Neighbour(above, -1)
  endwhile
  let code = s:Code(above)
  let arrow = matchend(code, '^\%([^[({]\|([^()]*)\|\[[^][]*\]\)\{-}\ze|>.')
  let column = strdisplaywidth(strpart(code, 0, arrow))
  return arrow >= 0 && column - indent(above) <= 24 ? column : a:base + shiftwidth()
endfunction

function! WillfitIndent(number) abort
  let open = s:OpenBrackets(a:number)
  let base = empty(open) ? 0 : open[-1].contents
  let code = s:Code(a:number)
  if code =~# '^\s*[])}]'
    return empty(open) ? 0 : open[-1].closer
  elseif !empty(open) && !open[-1].is_block
    return base
  endif
  let is_comment = getline(a:number) =~# '^\s*#'
  if (is_comment ? s:Code(s:Neighbour(a:number, 1)) : code) =~# '^\s*|>'
    return s:StageIndent(a:number, len(open), base)
  endif
  return base + (s:Code(s:Neighbour(a:number, -1)) =~# '\%(|>\|\\\)$' ? shiftwidth() : 0)
endfunction
