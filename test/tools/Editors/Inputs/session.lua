-- Edits the open model without saving it, and prints what Neovim shows after each edit.
local PATIENCE_MS = 30000

local function await(what, condition)
  assert(vim.wait(PATIENCE_MS, condition, 10), "timed out waiting for " .. what)
end

local function say(...)
  io.stdout:write(table.concat({ ... }, " "), "\n")
end

local function await_diagnostics(count)
  await(count .. " diagnostics", function()
    return #vim.diagnostic.get(0) == count
  end)
  say("diagnostics:", count)
  for _, found in ipairs(vim.diagnostic.get(0)) do
    local text = vim.api.nvim_buf_get_text(0, found.lnum, found.col, found.end_lnum, found.end_col, {})
    say(vim.diagnostic.severity[found.severity], found.code, "on line", found.lnum + 1, "at", "<" .. text[1] .. ">")
  end
end

local function await_hint(text)
  await("the hint " .. text, function()
    for _, shown in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
      local label = shown.inlay_hint.label
      if label:find(text, 1, true) then
        say("hint on line", shown.inlay_hint.position.line + 1, label)
        return true
      end
    end
  end)
end

local function run()
  await_hint("[-1, 4]")
  await_diagnostics(0)
  vim.cmd("%s/relu/rellu/")
  await_diagnostics(1)
  vim.cmd("%s/rellu/relu/")
  await_diagnostics(0)
  vim.cmd("%s/8, 4/8, 6/")
  await_hint("[-1, 6]")
end

local ok, problem = pcall(run)
if not ok then
  say(problem)
end
vim.cmd(ok and "quit!" or "cquit!")
