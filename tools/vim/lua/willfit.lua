-- Starts `willfit lsp` in Neovim 0.10 or later. Vim does not read this file.
local M = {}

---@param name string
---@return boolean
local function is_on(name)
  return vim.g[name] ~= false and vim.g[name] ~= 0
end

---@return string
local function program()
  return vim.fn.expand(vim.g.willfit_program or "willfit", true)
end

---Attaches the server to the current buffer.
function M.attach()
  -- Previews and other buffers that are not files get highlighting only.
  local is_file = vim.bo.buftype == "" and vim.api.nvim_buf_get_name(0) ~= ""
  if vim.fn.has("nvim-0.10") == 0 or not is_on("willfit_lsp") or not is_file then
    return
  end
  if vim.fn.executable(program()) == 0 then
    local message = "willfit: cannot run `%s`. Errors and hints need it: put it on PATH, or set g:willfit_program."
    vim.notify_once(message:format(program()), vim.log.levels.WARN)
    return
  end
  vim.lsp.start({
    name = "willfit",
    cmd = vim.list_extend({ program(), "lsp" }, vim.g.willfit_arguments or {}),
    root_dir = vim.fs.root(0, ".git") or vim.fn.getcwd(),
    on_attach = function(_, buffer)
      if is_on("willfit_inlay_hints") then
        vim.lsp.inlay_hint.enable(true, { bufnr = buffer })
      end
    end,
  }, {
    -- One server for all files, so that an unsaved edit reaches those that import it.
    reuse_client = function(client)
      return client.name == "willfit" and not client.rpc.is_closing()
    end,
  })
end

---Most YAML and JSON is no recipe, so a missing program is not worth a message.
function M.attach_for_recipes()
  if is_on("willfit_recipes") and vim.fn.executable(program()) == 1 then
    M.attach()
  end
end

return M
