#!/bin/sh
# Stands in for Python. It logs each start, with the folder whose code it may run.
echo "started, trusting [$8]" >> "$LOG"
printf '%s' "$LIBRARY" > "$6/sources"
cat > "$6/model.wf" <<MODEL
model Traced {
input x: f32[-1, 8]
note("It was traced.")
output Linear(8, 8, bias=False)(x)
}
MODEL
