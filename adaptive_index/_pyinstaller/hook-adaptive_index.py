from PyInstaller.utils.hooks import collect_dynamic_libs, collect_submodules

binaries = collect_dynamic_libs("adaptive_index", search_patterns=["*.so", "*.dylib", "*.dll"])
hiddenimports = collect_submodules("adaptive_index.builtin")
