model_list:
- litellm_params:
    api_base: http://127.0.0.1:43373/v1
    model: openai/big
  model_name: fast
- litellm_params:
    api_base: http://127.0.0.1:43373/v1
    model: openai/big
  model_name: heavy
