cntk_layer(checkpoint . USES formats data_loader LIBRARIES cntk_training_schema absl::crc32c)
