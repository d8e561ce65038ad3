" Runs :make, and prints the entries of the quickfix list that have a location.
silent make!
let s:entries = map(filter(getqflist(), 'v:val.valid'), {_, e -> printf('%s|%d|%d|%s|%s',
      \ fnamemodify(bufname(e.bufnr), ':t'), e.lnum, e.col, e.type, e.text)})
call writefile(['start'] + s:entries + ['end'], $OUTPUT)
quit!
