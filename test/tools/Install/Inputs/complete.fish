# Prints what fish offers at the end of each line of a file: complete.fish COMPLETION LINES
source $argv[1]
for line in (cat $argv[2])
    echo "$line=>" (complete -C $line | cut -f1 | sort | paste -s -d ' ')";"
end
