// The file that `accelerate launch --config_file` reads, with the defaults of accelerate 1.14.
#include "Recipe/Frameworks/Compiling.h"
#include "Recipe/Launch/Launch.h"

namespace willfit::recipe {

void readParallelismConfig(const Key &sizes, StringRef prefix, Reading &run) {
  auto option = [&](StringRef name) { return sizes[(prefix + name).str()]; };
  Layout &layout = run.layout;
  for (auto [name, size] : {std::pair{"tp_size", &layout.tensor},
                            {"cp_size", &layout.context},
                            {"dp_replicate_size", &layout.replicas},
                            {"dp_shard_size", &layout.shards}})
    if (option(name).integer(1) > 1)
      *size = option(name);
  if (option("cp_size").integer(1) > 1)
    layout.contextStyle = option("cp_comm_strategy").is("alltoall") ? "ring" : "allgather";
  if (option("sp_size").integer(1) > 1) {
    layout.context = option("sp_size");
    layout.contextStyle = "ulysses";
  }
}

void readAccelerate(const Key &top, Reading &run) {
  Layout &layout = run.layout;
  Key type = top["distributed_type"];
  layout.processes = top["num_processes"].integer(layout.processes, -1);
  layout.machines = top["num_machines"].integer(1);
  Key precision = top["mixed_precision"];
  StringRef half = precision.isOn() ? precision.choice({"bf16", "fp16", "fp8"}, "") : "";
  if (half == "fp8")
    run.doubt(precision, "autocast");
  // The training recipe's own precision goes first.
  if (!half.empty() && run.valueOf("autocast").empty()) {
    run.set("autocast", half == "fp16" ? "f16" : "bf16", precision);
    run.offers.erase(Saving::HalfPrecision);
  }
  if (type.is("FSDP") && !layout.fsdp) {
    readFsdp(top["fsdp_config"], {}, {.version = 1, .wrap = "None"}, run);
  } else if (type.is("DEEPSPEED")) {
    layout.deepspeedSummary = top["deepspeed_config"] ? top["deepspeed_config"] : top;
    if (!layout.deepspeed)
      layout.deepspeed = layout.deepspeedSummary["deepspeed_config_file"];
  } else if (!type.isOn() && type) {
    layout.processes = 1;
  } else if (type && !type.is("MULTI_GPU") && !type.is("FSDP")) {
    run.doubt(type, "parallel");
  }
  readParallelismConfig(top["parallelism_config"], "parallelism_config_", run);
  Key dynamo = top["dynamo_config"];
  if (Key backend = dynamo["dynamo_backend"];
      backend.isOn() && !backend.is("NO") && run.valueOf("compile").empty()) {
    setCompile({backend, backend, dynamo["dynamo_mode"], dynamo["dynamo_use_dynamic"],
                dynamo["dynamo_use_fullgraph"], dynamo["dynamo_use_regional_compilation"]},
               run);
    run.offers.erase(Saving::Compiling);
  }
}

} // namespace willfit::recipe
