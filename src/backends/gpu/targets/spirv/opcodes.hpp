#pragma once

// The part of SPIR-V 1.6 that ferry prints, under the names of Khronos's spirv.h without their Spv.

#include <cstdint>

namespace ferry::core::gpu::spirv {

// clang-format off
enum Opcode : uint16_t {
  OpExtension = 10, OpExtInstImport = 11, OpExtInst = 12, OpMemoryModel = 14, OpEntryPoint = 15,
  OpExecutionMode = 16, OpCapability = 17, OpTypeVoid = 19, OpTypeBool = 20, OpTypeInt = 21,
  OpTypeFloat = 22, OpTypeVector = 23, OpTypeArray = 28, OpTypeStruct = 30, OpTypePointer = 32,
  OpTypeFunction = 33, OpConstantTrue = 41, OpConstantFalse = 42, OpConstant = 43,
  OpConstantComposite = 44, OpConstantNull = 46, OpFunction = 54, OpFunctionEnd = 56,
  OpVariable = 59, OpLoad = 61, OpStore = 62, OpAccessChain = 65, OpDecorate = 71,
  OpMemberDecorate = 72, OpCompositeConstruct = 80, OpCompositeExtract = 81, OpConvertFToS = 110,
  OpConvertSToF = 111, OpUConvert = 113, OpSConvert = 114, OpFConvert = 115, OpConvertUToPtr = 120,
  OpBitcast = 124, OpFNegate = 127, OpIAdd = 128, OpFAdd = 129, OpISub = 130, OpFSub = 131,
  OpIMul = 132, OpFMul = 133, OpUDiv = 134, OpFDiv = 136, OpUMod = 137, OpUMulExtended = 151,
  OpIsNan = 156, OpLogicalEqual = 164, OpLogicalNotEqual = 165, OpLogicalOr = 166,
  OpLogicalAnd = 167, OpLogicalNot = 168, OpSelect = 169, OpIEqual = 170, OpINotEqual = 171,
  OpULessThan = 176, OpSLessThan = 177, OpSLessThanEqual = 179, OpFOrdEqual = 180,
  OpFUnordNotEqual = 183, OpFOrdLessThan = 184, OpFOrdLessThanEqual = 188,
  OpShiftRightLogical = 194, OpShiftRightArithmetic = 195, OpShiftLeftLogical = 196,
  OpBitwiseOr = 197, OpBitwiseXor = 198, OpBitwiseAnd = 199, OpNot = 200, OpControlBarrier = 224,
  OpAtomicAnd = 240, OpAtomicOr = 241, OpPhi = 245, OpLoopMerge = 246, OpSelectionMerge = 247,
  OpLabel = 248, OpBranch = 249, OpBranchConditional = 250, OpReturn = 253,
  OpGroupNonUniformShuffleXor = 346, OpTypeCooperativeMatrixKHR = 4456,
  OpCooperativeMatrixLoadKHR = 4457, OpCooperativeMatrixStoreKHR = 4458,
  OpCooperativeMatrixMulAddKHR = 4459,
};

enum Capability : uint16_t {
  CapabilityShader = 1, CapabilityFloat16 = 9, CapabilityFloat64 = 10, CapabilityInt64 = 11,
  CapabilityInt16 = 22, CapabilityInt8 = 39, CapabilityGroupNonUniform = 61,
  CapabilityGroupNonUniformShuffle = 65, CapabilityWorkgroupMemoryExplicitLayoutKHR = 4428,
  CapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR = 4429,
  CapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR = 4430,
  CapabilityStorageBuffer16BitAccess = 4433, CapabilityStorageBuffer8BitAccess = 4448,
  CapabilityDenormPreserve = 4464, CapabilitySignedZeroInfNanPreserve = 4466,
  CapabilityRoundingModeRTE = 4467, CapabilityBFloat16TypeKHR = 5116,
  CapabilityBFloat16CooperativeMatrixKHR = 5118, CapabilityVulkanMemoryModel = 5345,
  CapabilityPhysicalStorageBufferAddresses = 5347, CapabilityCooperativeMatrixKHR = 6022,
};

enum StorageClass : uint16_t {
  StorageClassInput = 1, StorageClassUniform = 2, StorageClassWorkgroup = 4,
  StorageClassFunction = 7, StorageClassPushConstant = 9, StorageClassPhysicalStorageBuffer = 5349,
};

enum Decoration : uint16_t {
  DecorationBlock = 2, DecorationArrayStride = 6, DecorationBuiltIn = 11, DecorationAliased = 20,
  DecorationBinding = 33, DecorationDescriptorSet = 34, DecorationOffset = 35,
  DecorationNoContraction = 42,
};

enum BuiltIn : uint16_t {
  BuiltInWorkgroupId = 26, BuiltInLocalInvocationIndex = 29, BuiltInSubgroupId = 40,
  BuiltInSubgroupLocalInvocationId = 41,
};

enum ExecutionMode : uint16_t {
  ExecutionModeLocalSize = 17, ExecutionModeDenormPreserve = 4459,
  ExecutionModeSignedZeroInfNanPreserve = 4461, ExecutionModeRoundingModeRTE = 4462,
};

enum GlslInstruction : uint16_t {
  GLSLstd450RoundEven = 2, GLSLstd450FAbs = 4, GLSLstd450Floor = 8, GLSLstd450Exp2 = 29,
  GLSLstd450Sqrt = 31, GLSLstd450SMin = 39, GLSLstd450SMax = 42, GLSLstd450Fma = 50,
  GLSLstd450UnpackHalf2x16 = 62, GLSLstd450NMin = 79, GLSLstd450NMax = 80,
};
// clang-format on

constexpr uint32_t AddressingModelPhysicalStorageBuffer64 = 5348;
constexpr uint32_t MemoryModelVulkan = 3;
constexpr uint32_t ExecutionModelGLCompute = 5;
constexpr uint32_t ScopeWorkgroup = 2, ScopeSubgroup = 3;
constexpr uint32_t FPEncodingBFloat16KHR = 0;
constexpr uint32_t CooperativeMatrixUseMatrixAKHR = 0, CooperativeMatrixUseMatrixBKHR = 1,
                   CooperativeMatrixUseMatrixAccumulatorKHR = 2;
constexpr uint32_t CooperativeMatrixLayoutRowMajorKHR = 0,
                   CooperativeMatrixLayoutColumnMajorKHR = 1;
constexpr uint32_t MemorySemanticsAcquireReleaseMask = 0x8, MemorySemanticsUniformMemoryMask = 0x40,
                   MemorySemanticsWorkgroupMemoryMask = 0x100,
                   MemorySemanticsMakeAvailableMask = 0x2000,
                   MemorySemanticsMakeVisibleMask = 0x4000;
constexpr uint32_t LoopControlDontUnrollMask = 0x2;
constexpr uint32_t MemoryAccessAlignedMask = 0x2, MemoryAccessNonPrivatePointerMask = 0x20;

}  // namespace ferry::core::gpu::spirv
