"""Ordinary Keras models, through each mode of TensorFlow's converter, against TensorFlow's reference kernels."""
