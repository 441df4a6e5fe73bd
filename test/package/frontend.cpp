// A program written for cudnn-frontend.
#include <cudnn_frontend.h>

int main() {
  namespace fe = cudnn_frontend;
  fe::graph::Graph graph;
  graph.set_io_data_type(fe::DataType_t::HALF);
  const auto x = graph.tensor(fe::graph::Tensor_attributes().set_dim({1, 8, 4}).set_stride({32, 4, 1}));
  const auto w = graph.tensor(fe::graph::Tensor_attributes().set_dim({1, 4, 2}).set_stride({8, 2, 1}));
  const auto y = graph.matmul(x, w, {});
  y->set_output(true);
  return graph.validate().is_good() && y->get_volume() == 16 ? 0 : 1;
}
