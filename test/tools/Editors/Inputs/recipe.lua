-- Applies the quick fix that changes the open recipe's batch size.
local function await(condition)
  assert(vim.wait(30000, condition, 10), "timed out")
end

local function formats()
  return tostring(#vim.lsp.get_clients({ bufnr = 0, method = "textDocument/formatting" }) > 0)
end

local function has_error()
  return #vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR }) > 0
end

local function run()
  await(function()
    return has_error() and #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0
  end)
  local hint = vim.lsp.inlay_hint.get({ bufnr = 0 })[1].inlay_hint
  local line = hint.position.line + 1
  io.stdout:write("line ", line, ": ", hint.label, "\n")
  vim.fn.cursor(line, 1)
  vim.ui.select = function(items, _, choose)
    choose(items[1])
  end
  vim.lsp.buf.code_action({
    filter = function(action)
      return action.title:find("micro_batch_size") ~= nil
    end,
  })
  await(function()
    return not has_error()
  end)
  io.stdout:write(vim.fn.getline(line), "\nformats the recipe: ", formats(), "\n")
  vim.cmd("edit! unsaved.wf")
  io.stdout:write("formats a model: ", formats(), "\n")
end

local ok, problem = pcall(run)
if not ok then
  io.stdout:write(problem, "\n")
end
vim.cmd(ok and "qall!" or "cquit!")
