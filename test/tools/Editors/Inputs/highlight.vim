" Prints the current buffer as the syntax file marks it.
let s:classes = {'Comment': 'comment', 'Constant': 'constant', 'Declaration': 'keyword',
      \ 'Dtype': 'dtype', 'Escape': 'string', 'Function': 'function', 'Keyword': 'keyword',
      \ 'Model': 'model', 'Name': 'model', 'Number': 'number', 'String': 'string'}

function! s:Marked(number) abort
  let runs = [['', '']]
  for column in range(1, len(getline(a:number)))
    let group = matchstr(synIDattr(synID(a:number, column, 1), 'name'), '^willfit\zs.*')
    let class = get(s:classes, group, '')
    if class !=# runs[-1][0]
      call add(runs, [class, ''])
    endif
    let runs[-1][1] .= getline(a:number)[column - 1]
  endfor
  return join(map(runs, {_, run -> empty(run[0]) ? run[1] : '<' . join(run) . '>'}), '')
endfunction

let s:code = filter(range(1, line('$')), {_, number -> getline(number) !~# '^#'})
call writefile(map(s:code, {_, number -> s:Marked(number)}), $OUTPUT)
quit!
