"""The providers that LiteLLM 1.108 can tell from a row's model."""

import re

_PREFIXES = """
a2a a2a_agent abliteration ai21 ai21_chat aihubmix aiml aiohttp_openai amazon_nova anthropic
anthropic_text apertis assemblyai auto_router aws_polly aws_textract azure azure_ai azure_speech
azure_text baseten bedrock bedrock_mantle bespoke black_forest_labs bytez cerebras charity_engine
chatgpt chutes clarifai cloudflare codestral cognition cohere cohere_chat cometapi compactifai
coralbricks cortecs crusoe cursor custom custom_openai darkbloom dashscope databricks
databricks_agent datarobot deepgram deepinfra deepseek docker_model_runner dotprompt edenai
elevenlabs empiriolabs empower fal_ai featherless_ai fireworks_ai friendliai galadriel gdc gemini
gigachat github github_copilot gmi gnani gradient_ai gradium groq helicone heroku hosted_vllm
huggingface humanloop hyperbolic inception inferenceapis infinity jina_ai lambda_ai langflow
langfuse langgraph laya lemonade libertai litellm_agent litellm_proxy llamafile llamagate
lm_studio manus maritalk meta meta_llama microsoft_365_copilot milvus minimax mistral modelscope
mongodb moonshot morph nadir nano-gpt nebius neosantara nlp_cloud novita nscale nvidia_nim
nvidia_riva oci ollama ollama_chat oobabooga openai openai_like openrouter ovhcloud parasail
perplexity perplexity_orchestrator petals pg_vector pinstripes poe predibase prism publicai
qwen_ai_platform qwencloud ragflow recraft reducto reka replicate resetdata runwayml s3_vectors
sagemaker sagemaker_chat sagemaker_nova sail sambanova sap sarvam scaledown scaleway scx-ai
snowflake soniox stability strands_decider synthetic tencent tensormesh text-completion-codestral
text-completion-inception text-completion-openai together_ai topaz transcribe triton typesafe v0
valkey veniceai vercel_ai_gateway vertex_ai vertex_ai_beta vllm volcengine voyage wandb watsonx
watsonx_text xai xiaomi_mimo xinference zai
"""
PROVIDERS = frozenset(_PREFIXES.split())
# Well-known hosted models need no prefix.
_WELL_KNOWN = re.compile(
    r"(ft:)?(chat)?gpt-(\d|image)|o\d(-|$)|claude-|gemini-|command-|dall-e-|tts-1|whisper-1"
    r"|text-embedding-(3|ada)|(\w+\.)?(anthropic|amazon|meta|cohere|mistral)\."
)


def names_provider(model: str) -> bool:
    prefix, slash, _ = model.partition("/")
    return prefix in PROVIDERS if slash else bool(_WELL_KNOWN.match(model))
