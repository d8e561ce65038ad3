// Runs `willfit lsp` for .wf files and recipes. Every language feature is the server's.
import * as vscode from "vscode";
import { LanguageClient } from "vscode-languageclient/node";

import { findProblem, resolveProgram } from "./program";

let client: LanguageClient | undefined;
// Starts and stops take turns, so that quick changes of a setting leave one server running.
let lastChange = Promise.resolve();

async function reportProblem(problem: string): Promise<void> {
  const choice = await vscode.window.showErrorMessage(
    `${problem} Errors and hints need the willfit program: put it on PATH, or set "willfit.path".`,
    "Open Settings",
  );
  if (choice) await vscode.commands.executeCommand("workbench.action.openSettings", "willfit.path");
}

async function start(outputChannel: vscode.LogOutputChannel): Promise<void> {
  const settings = vscode.workspace.getConfiguration("willfit");
  const workspace = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath;
  const command = resolveProgram(settings.get("path", ""), workspace);
  const problem = await findProblem(command);
  if (problem !== undefined) {
    outputChannel.error(problem);
    // Not awaited: the message stays until it is dismissed, and must not hold up a restart.
    void reportProblem(problem);
    return;
  }
  const recipeLanguages = settings.get<boolean>("recipes", true) ? ["yaml", "json"] : [];
  client = new LanguageClient(
    "willfit",
    { command, args: ["lsp", ...settings.get<string[]>("arguments", [])] },
    {
      documentSelector: [
        { language: "willfit", scheme: "file" },
        { language: "willfit", scheme: "untitled" },
        ...recipeLanguages.map((language) => ({ language, scheme: "file" })),
      ],
      outputChannel,
    },
  );
  await client.start();
}

async function stop(): Promise<void> {
  const running = client;
  client = undefined;
  if (running?.isRunning()) await running.dispose();
}

export function activate(context: vscode.ExtensionContext): Promise<void> {
  const output = vscode.window.createOutputChannel("willfit", { log: true });
  const log = (error: unknown): void => {
    output.error(String(error));
  };
  const restart = (): Promise<void> => {
    lastChange = lastChange
      .then(stop)
      .catch(log)
      .then(() => start(output))
      .catch(log);
    return lastChange;
  };
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("willfit.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("willfit")) void restart();
    }),
  );
  return restart();
}

export function deactivate(): Promise<void> {
  return lastChange.then(stop);
}
