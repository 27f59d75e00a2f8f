/* A VTA design's own numbers. Those that are not here are the stock design's, in config.h. */
