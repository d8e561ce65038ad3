#include "Device/Catalog.h"

#include "Support/Csv.h"
#include "Support/Diagnostic.h"
#include "Support/Limits.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/MathExtras.h>

namespace willfit {

static std::string without(std::string text, ArrayRef<StringRef> words) {
  for (StringRef word : words)
    if (size_t at = text.find(word); at != std::string::npos)
      text.erase(at, word.size());
  return text;
}

/// Without case, punctuation or the maker's words.
static std::string plainName(StringRef name) {
  std::string text;
  for (char c : name)
    if (llvm::isAlnum(c) || !llvm::isASCII(c))
      text += llvm::toLower(c);
  return without(text, {"nvidia", "geforce", "tesla", "rtx", "gtx"});
}

/// Without the form factor either.
static std::string looseName(StringRef name) {
  return without(plainName(name), {"sxm2", "sxm4", "sxm5", "sxm6", "sxm", "pcie", "hbm3e", "hbm3",
                                   "blackwell", "maxq", "workstationedition", "serveredition"});
}

/// `a100` for `a100-40gb`.
static StringRef lessItsSize(StringRef name) {
  StringRef rest = name.trim();
  if (!rest.consume_back_insensitive("gb") && !rest.consume_back_insensitive("gib"))
    return name;
  rest = rest.rtrim().rtrim("0123456789");
  return rest.rtrim("-_ ").size() < rest.size() ? rest.rtrim("-_ ") : name;
}

/// Whether `wanted` is the device's name with a size that it has.
static bool isWithOwnSize(const Device &device, StringRef wanted, std::string (*spell)(StringRef)) {
  StringRef stem = lessItsSize(device.name);
  int64_t size = 0;
  if (!wanted.consume_front(spell(stem)) || wanted.consumeInteger(10, size))
    return false;
  // Without a unit, `a100` would be an `a1` of some size.
  bool hasUnit = llvm::is_contained({"g", "gb", "gib"}, wanted) ||
                 (wanted.empty() && stem.size() < device.name.size());
  return hasUnit && (size == device.nominalGb ||
                     std::cmp_equal(size, llvm::divideNearest(device.capacityBytes, 1024 * MiB)));
}

void DeviceCatalog::extend(StringRef csv, StringRef fileName) {
  constexpr int64_t Gigabyte = 1'000'000'000;
  std::array<size_t, 3> columns{0, 1, 2};
  size_t width = columns.size();
  std::vector<Device> own;
  llvm::StringMap<size_t> places;
  llvm::StringSet<> hidden;
  for (auto &[number, cells] : parseCsv(csv)) {
    auto columnOf = [&row = cells](StringRef title) -> size_t {
      return llvm::find_if(row, [&](StringRef cell) { return cell.equals_insensitive(title); }) -
             row.begin();
    };
    if (columnOf("name") < cells.size()) {
      std::array titled{columnOf("name"), columnOf("memory"), columnOf("capability")};
      if (!llvm::is_contained(titled, cells.size()))
        std::tie(columns, width) = std::pair(titled, cells.size());
      continue;
    }
    std::array<std::string, 3> fields;
    if (*llvm::max_element(columns) < cells.size() && cells.size() <= width)
      fields = {cells[columns[0]], cells[columns[1]], cells[columns[2]]};
    // A decimal comma. In a memory size it could as well mark thousands, and is refused.
    llvm::replace(fields[2], ',', '.');
    std::optional<int64_t> memory = parseDeviceMemory(fields[1]);
    StringRef name = fields[0];
    if (!memory || *memory <= 0 || parseCapability(fields[2]) == 0 || name.empty())
      fail(Diag::InvalidSetting, "{}:{}: expected a line such as `my-gpu, 24 GiB, 8.6`", fileName,
           number);
    auto [entry, isNew] = places.try_emplace(name.lower(), own.size());
    size_t place = entry->second;
    if (isNew)
      own.emplace_back();
    else if (warnings.size() < limits::Errors)
      warnings.push_back(fmt::format("{}:{}: `{}` is named again; this line replaces the earlier",
                                     fileName, number, name));
    own[place] = {name.str(),
                  name.str(),
                  *memory,
                  UsualDriverMiB * MiB,
                  parseCapability(fields[2]),
                  static_cast<int64_t>(llvm::divideNearest(*memory, Gigabyte))};
    hidden.insert(plainName(name));
  }
  llvm::erase_if(devices,
                 [&](const Device &card) { return hidden.contains(plainName(card.name)); });
  builtInCount = devices.size();
  llvm::append_range(devices, own);
}

Device DeviceCatalog::findLocal(StringRef name) const {
  Device device = findLocalGpu(name, queryLocal ? queryLocal() : std::vector<LocalGpu>(), cuda);
  for (const Device &known : devices)
    if (device.capability == 0 && looseName(known.product) == looseName(device.product))
      device.capability = known.capability;
  return device;
}

static std::string namesOf(ArrayRef<const Device *> devices) {
  auto nameOf = [](const Device *device) { return StringRef(device->name); };
  return alternatives(llvm::to_vector(llvm::map_range(devices, nameOf)), "and");
}

/// Null if there is no match. Several are an error, unless nothing tells them apart.
static const Device *soleMatch(StringRef name, ArrayRef<Device> devices,
                               function_ref<bool(const Device &)> matches) {
  SmallVector<const Device *> found;
  for (const Device &device : devices)
    if (matches(device))
      found.push_back(&device);
  for (const Device *other : found)
    if (other->capacityBytes != found.front()->capacityBytes ||
        other->capability != found.front()->capability)
      fail(Diag::InvalidSetting, "`{}` comes in several {}: {}", name,
           other->capacityBytes != found.front()->capacityBytes ? "sizes" : "kinds",
           namesOf(found));
  return found.empty() ? nullptr : found.front();
}

void DeviceCatalog::rejectName(StringRef name) const {
  SmallVector<const Device *> otherSizes;
  SpellingCorrector corrector(name);
  std::string stem = looseName(lessItsSize(name));
  for (const Device &device : devices) {
    if (looseName(lessItsSize(device.name)) == stem)
      otherSizes.push_back(&device);
    corrector.consider(device.name);
  }
  std::string hint = "`willfit devices` lists them";
  if (!otherSizes.empty())
    hint = "it is known as " +
           joinMapped(otherSizes,
                      [](const Device *device) {
                        return fmt::format("`{}` with {}", device->name,
                                           formatBytes(device->capacityBytes));
                      }) +
           "; for another size, use `--budget` or `devices.csv`";
  else if (!corrector.best().empty())
    hint = fmt::format("did you mean `{}`? {}", corrector.best(), hint);
  throw Failure{.id = Diag::InvalidSetting,
                .message = fmt::format("there is no device `{}`", name),
                .hint = hint};
}

Device DeviceCatalog::find(StringRef name) const {
  auto amended = [&](Device device) {
    if (amend)
      amend(device);
    return device;
  };
  if (name.split(':').first.trim().equals_insensitive("local"))
    return amended(findLocal(name));
  std::string plain = plainName(name);
  std::string loose = looseName(name);
  // From the closest kind of match to the loosest. At each, the user's devices come first.
  const std::array<std::function<bool(const Device &)>, 4> rules{
      [&](const Device &each) { return name.equals_insensitive(each.name); },
      [&](const Device &each) { return plainName(each.name) == plain; },
      [&](const Device &each) {
        return plainName(each.product) == plain || isWithOwnSize(each, plain, plainName);
      },
      [&](const Device &each) {
        return looseName(each.name) == loose || looseName(lessItsSize(each.name)) == loose ||
               looseName(each.product) == loose || isWithOwnSize(each, loose, looseName);
      }};
  for (const auto &rule : ArrayRef(rules).take_front(loose.empty() ? 1 : rules.size()))
    for (ArrayRef<Device> group : {all().drop_front(builtInCount), all().take_front(builtInCount)})
      if (const Device *device = soleMatch(name, group, rule))
        return amended(*device);
  rejectName(name);
}

} // namespace willfit
