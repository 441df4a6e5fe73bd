// What a file pays for one convolution in cudnn-frontend's API.
#include <cudnn_frontend.h>

namespace fe = cudnn_frontend;

bool convolve(cudnnHandle_t handle, void* dev_x, void* dev_w, void* dev_y, void* workspace) {
  fe::graph::Graph g;
  g.set_io_data_type(fe::DataType_t::HALF).set_compute_data_type(fe::DataType_t::FLOAT);
  auto x = g.tensor(fe::graph::Tensor_attributes().set_dim({16, 64, 56, 56}).set_stride({200704, 1, 3584, 64}));
  auto w = g.tensor(fe::graph::Tensor_attributes().set_dim({128, 64, 3, 3}).set_stride({576, 1, 192, 64}));
  auto y = g.conv_fprop(x, w,
                        fe::graph::Conv_fprop_attributes().set_padding({1, 1}).set_stride({1, 1}).set_dilation({1, 1}));
  y->set_output(true);
  if (g.build(handle, {fe::HeurMode_t::A}).is_bad()) return false;
  std::unordered_map<decltype(x), void*> pack = {{x, dev_x}, {w, dev_w}, {y, dev_y}};
  return g.execute(handle, pack, workspace).is_good();
}
