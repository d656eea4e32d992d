cuda_enabled = false
