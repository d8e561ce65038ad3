// Prints what the extension makes of each value of `willfit.path`: program.mjs WORKSPACE VALUE...
import { findProblem, resolveProgram } from "../../../../tools/vscode/src/program.ts";

const [workspace, ...settings] = process.argv.slice(2);
for (const setting of settings) {
  const program = resolveProgram(setting, workspace);
  console.log((await findProblem(program)) ?? `runs ${program}`);
}
