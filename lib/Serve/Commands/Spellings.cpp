// The engines' options: vLLM's from `engine/arg_utils.py` and `entrypoints/openai/cli_args.py`, and
// llama.cpp's from `common/arg.cpp`. A quiet one changes nothing that a GPU holds. One in neither
// list, and not a keyword of the call, stops `fits`, so these err on the side of leaving it out.
#include "Serve/Commands/Dialect.h"

namespace willfit::commands {

const Dialect &vllmDialect() {
  static const Dialect Vllm("VLLM", R"(
    model= config= revision= quantization|-q= tensor-parallel-size|-tp= pipeline-parallel-size|-pp=
    data-parallel-size|-dp= data-parallel-size-local|-dpl= decode-context-parallel-size|-dcp=
    prefill-context-parallel-size|-pcp= enable-expert-parallel|-ep compilation-config|-cc=
    speculative-config|-sc= attention-config|-ac= optimization-level|-O= enforce-eager
    language-model-only skip-mm-profiling fully-sharded-loras calculate-kv-scales
    kv-sharing-fast-prefill
  )",
                            R"(
    host= port= uds= root-path= api-key= hf-token= middleware= allow-credentials allowed-origins=
    allowed-methods= allowed-headers= ssl-keyfile= ssl-certfile= ssl-ca-certs= ssl-cert-reqs=
    ssl-ciphers= enable-ssl-refresh h11-max-incomplete-event-size= h11-max-header-count=
    api-server-count|-asc= headless disable-frontend-multiprocessing disable-fastapi-docs
    enable-offline-docs enable-request-id-headers enable-prompt-tokens-details
    enable-server-load-tracking enable-force-include-usage enable-tokenizer-info-endpoint
    shutdown-timeout= enable-per-request-metrics fingerprint-mode= fingerprint-value=
    data-parallel-supervisor-port= cohere-format= cohere-is-reasoning-model

    uvicorn-log-level= disable-uvicorn-access-log disable-access-log-for-endpoints= log-config-file=
    max-log-len= disable-log-requests enable-log-requests disable-log-stats enable-log-outputs
    enable-log-deltas log-error-stack aggregate-engine-logging otlp-traces-endpoint=
    collect-detailed-traces= show-hidden-metrics-for-version= kv-cache-metrics
    kv-cache-metrics-sample= cudagraph-metrics enable-mfu-metrics enable-logging-iteration-details
    kv-events-config= use-tqdm-on-load fail-on-environ-validation

    served-model-name= chat-template= chat-template-content-format= default-chat-template-kwargs=
    trust-request-chat-template response-role= return-tokens-as-token-ids enable-auto-tool-choice
    exclude-tools-when-tool-choice-none tool-call-parser= tool-parser-plugin= tool-server=
    reasoning-parser= reasoning-parser-plugin= reasoning-config= enable-reasoning
    guided-decoding-backend= structured-outputs-config= generation-config=
    override-generation-config= seed= stream-interval= scheduling-policy= async-scheduling
    prefix-caching-hash-algo=

    tokenizer= tokenizer-mode= tokenizer-revision= skip-tokenizer-init trust-remote-code
    code-revision= download-dir= ignore-patterns= safetensors-load-strategy=
    max-parallel-loading-workers= allowed-local-media-path= allowed-media-domains=
    mm-processor-cache-gb= mm-processor-cache-type= disable-mm-preprocessor-cache swap-space=
    max-cpu-loras= lora-modules= load-format=auto,safetensors,pt,dummy config-format=auto,hf
    task=auto,generate runner=auto,generate device=auto,cuda model-impl=auto,vllm

    distributed-executor-backend= master-addr= master-port= nnodes|-n= node-rank|-r=
    data-parallel-address|-dpa= data-parallel-rpc-port|-dpp= data-parallel-backend|-dpb=
    distributed-timeout-seconds=
  )");
  return Vllm;
}

const Dialect &llamaDialect() {
  static const Dialect Llama("LlamaCpp", R"(
    model|-m= model-url|-mu= docker-repo|-dr= hf-repo|-hf|-hfr= hf-file|-hff= ctx-size|-c=
    batch-size|-b= ubatch-size|-ub= parallel|-np= flash-attn|-fa= swa-full cache-type-k|-ctk=
    cache-type-v|-ctv= kv-offload|-kvo no-kv-offload|-nkvo kv-unified|-kvu no-kv-unified|-no-kvu
    n-gpu-layers|-ngl|--gpu-layers= device|-dev= split-mode|-sm= tensor-split|-ts= main-gpu|-mg=
    override-tensor|-ot= cpu-moe|-cmoe n-cpu-moe|-ncmoe= fit|-fit= fit-target|-fitt= fit-ctx|-fitc=
    op-offload no-op-offload no-host override-kv= lora= lora-scaled= embeddings|--embedding
    reranking|--rerank pooling= backend-sampling|-bs mmproj|-mm= mmproj-url|-mmu=
    no-mmproj|--no-mmproj-auto mmproj-offload no-mmproj-offload image-min-tokens= image-max-tokens=
    model-draft|-md|--spec-draft-model= hf-repo-draft|-hfd|-hfrd|--spec-draft-hf=
    n-gpu-layers-draft|-ngld|--gpu-layers-draft|--spec-draft-ngl= ctx-size-draft|-cd=
    model-vocoder|-mv=
  )",
                             R"(
    host= port= reuse-port path= api-prefix= api-key= api-key-file= hf-token|-hft= ssl-key-file=
    ssl-cert-file= timeout|-to= threads-http= alias|-a= tags= metrics props slots slot-save-path=
    media-path= webui ui webui-config= ui-config= webui-config-file= ui-config-file= webui-mcp-proxy
    ui-mcp-proxy tools= sleep-idle-seconds= offline mmproj-auto

    threads|-t= threads-batch|-tb= cpu-mask|-C= cpu-range|-Cr= cpu-strict= prio= poll=
    cpu-mask-batch|-Cb= cpu-range-batch|-Crb= cpu-strict-batch= prio-batch= poll-batch= numa= mlock
    mmap no-mmap direct-io|-dio no-direct-io|-ndio repack no-repack|-nr check-tensors warmup

    log-disable log-file= log-colors= log-prefix log-timestamps verbose|-v|--log-verbose
    verbosity|-lv|--log-verbosity= perf verbose-prompt show-timings print-token-count|-ptc=

    n-predict|-n|--predict= keep= context-shift cont-batching|-cb no-cont-batching|-nocb
    defrag-thold|-dt= cache-prompt cache-reuse= cache-ram|-cram= cache-idle-slots
    ctx-checkpoints|-ctxcp|--swa-checkpoints= checkpoint-every-n-tokens|-cpent=
    slot-prompt-similarity|-sps= rope-scaling= rope-scale= rope-freq-base= rope-freq-scale=
    yarn-orig-ctx= yarn-ext-factor= yarn-attn-factor= yarn-beta-slow= yarn-beta-fast=

    samplers= seed|-s= sampler-seq|--sampling-seq= ignore-eos temp|--temperature= top-k= top-p=
    min-p= top-nsigma|--top-n-sigma= xtc-probability= xtc-threshold= typical|--typical-p=
    repeat-last-n= repeat-penalty= presence-penalty= frequency-penalty= dry-multiplier= dry-base=
    dry-allowed-length= dry-penalty-last-n= dry-sequence-breaker= adaptive-target= adaptive-decay=
    dynatemp-range= dynatemp-exp= mirostat= mirostat-lr= mirostat-ent= logit-bias|-l= grammar=
    grammar-file= json-schema|-j= json-schema-file|-jf=

    jinja chat-template= chat-template-file= chat-template-kwargs= skip-chat-parsing
    prefill-assistant reasoning|-rea= reasoning-format= reasoning-budget= reasoning-budget-message=
    special|-sp spm-infill escape|-e reverse-prompt|-r= embd-normalize=
  )" // Only llama-cli has the rest.
                             R"(
    prompt|-p= file|-f= binary-file|-bf= system-prompt|-sys= system-prompt-file|-sysf= color|-co=
    display-prompt conversation|-cnv no-conversation|-no-cnv single-turn|-st multiline-input|-mli
    simple-io interactive|-i interactive-first|-if in-prefix= in-prefix-bos in-suffix= prompt-cache=
    prompt-cache-all prompt-cache-ro
  )");
  return Llama;
}

} // namespace willfit::commands
