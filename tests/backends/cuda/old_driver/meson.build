# In a folder of its own, so that no other program's run path finds it.
old_driver = shared_library('cuda', 'old_driver.cpp', dependencies: cuda_headers_dep, soversion: '1')
test('guest-old-card', guest_program, args: 'old-card', env: {'LD_PRELOAD': old_driver.full_path()}, depends: [cuda_plugin, old_driver])
