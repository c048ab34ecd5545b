"""The Keras models: observation statistics, encoders, memory, action heads, critics and PopArt."""
