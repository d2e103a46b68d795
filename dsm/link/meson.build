dsm_sources += files()
